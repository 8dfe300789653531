use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a panic in one call must not take down all that share state with it, and
/// these locks are taken in `Drop`, where a second panic would abort.
#[inline]
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[inline]
pub(crate) fn get_mut<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}
