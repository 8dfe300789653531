use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// An optional box that costs one comparison to drop when it is empty. The compiler's own drop
/// code is a call even then, which would be half of what a successful call costs.
#[derive(Default)]
pub(crate) struct Lazy<T>(ManuallyDrop<Option<Box<T>>>);

impl<T> Deref for Lazy<T> {
    type Target = Option<Box<T>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T> DerefMut for Lazy<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T> Drop for Lazy<T> {
    #[inline]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn free<T>(full: T) {
            drop(full);
        }
        if let Some(full) = self.0.take_if(|_| true) {
            free(full);
        }
    }
}
