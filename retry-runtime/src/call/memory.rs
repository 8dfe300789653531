//! What a call remembers. A plain success remembers nothing, and allocates nothing.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::ledger::Ledger;
use super::mark::{Mark, admit_write};
use super::wait::Wait;
use crate::decide::Counts;
use crate::error::KsefApiError;

#[derive(Default)]
pub(super) struct Memory {
    /// The running attempt's ledger, created when a request or an inner call first needs it.
    pub(super) ledger: Option<Arc<Ledger>>,
    /// How many attempts have failed.
    pub(super) attempts: u32,
    pub(super) maybe_processed: bool,
    /// Whether a request's failure ended the attempt before the wait.
    pub(super) has_failed_request: bool,
    /// What the call ends with if its next attempt is ruled out.
    pub(super) last_error: Option<KsefApiError>,
    pub(super) wait: Option<Pin<Box<Wait>>>,
    /// Under `idempotent = false`, the running attempt is a write to the calls around it.
    pub(super) declared_write: Option<Box<Mark>>,
}

impl Memory {
    #[cold]
    pub(super) fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(wait) = &mut self.wait {
            ready!(wait.as_mut().poll(cx));
            self.wait = None;
        }
        Poll::Ready(())
    }

    #[cold]
    pub(super) fn declare_write(&mut self) -> Result<(), KsefApiError> {
        let admitted = if self.declared_write.is_none() { admit_write(true) } else { Ok(()) };
        self.declared_write
            .get_or_insert_with(|| Box::new(Mark::new(Counts::in_doubt(true))))
            .join();
        admitted
    }
}

/// An optional box that costs one comparison to drop when it is empty. The compiler's own drop
/// code is a call even then, which would be half of what a successful call costs.
pub struct Lazy<T>(ManuallyDrop<Option<Box<T>>>);

impl<T> Default for Lazy<T> {
    #[inline]
    fn default() -> Self {
        Self(ManuallyDrop::new(None))
    }
}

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
