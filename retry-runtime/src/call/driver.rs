//! The first half of the one retry loop: wait, get let in, and poll an attempt.
//!
//! ```text
//! loop {
//!     let ending = call.poll_attempt(body);
//!     if let Some(result) = call.settle_attempt(ending, ..) { break result }
//! }
//! ```
//!
//! The loop itself is written beside the body, by the macro or in `WithHttpRetry::poll`, so that
//! the body can borrow as in a plain function.

use std::borrow::Borrow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::controls::MaybeControls;
use super::frame;
use super::ledger::Ledger;
use super::memory::{Lazy, Memory};
use crate::decide::Effects;
use crate::error::{ErrorKind, KsefApiError};
use crate::plan::Plan;
use crate::telemetry::metrics::Stopwatch;

/// `P` is a `Plan` or a reference to one, and `C` is [`MaybeControls`].
#[doc(hidden)]
pub struct Call<P, C> {
    pub(crate) plan: P,
    pub(crate) controls: C,
    pub(super) memory: Lazy<Memory>,
    pub(crate) started: Stopwatch,
}

/// What the body returned, or the error with which the library ended the attempt.
#[doc(hidden)]
pub type Ending<R> = Result<R, KsefApiError>;

impl<P: Borrow<Plan>, C: MaybeControls> Call<P, C> {
    #[inline]
    pub(crate) fn new(plan: P, controls: C) -> Self {
        Self { plan, controls, memory: Lazy::default(), started: Stopwatch::UNSTARTED }
    }

    /// Polls one attempt, from the wait before it to its end. `body` is first called once the
    /// attempt is let in.
    #[inline]
    pub(crate) fn poll_attempt<R>(
        &mut self,
        cancel: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<R>,
    ) -> Poll<Ending<R>> {
        self.started.start_once();
        if let Some(controls) = self.controls.get()
            && cancel.poll(cx).is_ready()
        {
            return Poll::Ready(Err(controls.interruption(ErrorKind::Cancelled)));
        }
        ready!(self.poll_admission(cx))?;
        self.declare_write()?;
        match self.poll_body(|| body(cx)) {
            Poll::Ready(result) => Poll::Ready(Ok(result)),
            Poll::Pending => self.poll_cutoff(cx).map(Err),
        }
    }

    /// Under `idempotent = false`, enters this attempt as a write in the enclosing attempts.
    #[inline]
    pub(crate) fn declare_write(&mut self) -> Ending<()> {
        if self.plan.borrow().idempotent == Some(false) {
            self.memory.get_or_insert_default().declare_write()?;
        }
        Ok(())
    }

    /// Polls the body inside the frame of its attempt.
    #[inline]
    pub(crate) fn poll_body<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let controls = self.controls.get().map(|controls| &*controls);
        frame::enter(self.plan.borrow(), &mut self.memory, controls, poll)
    }

    /// Ready once the wait is over and the attempt holds its slots.
    #[inline]
    pub(crate) fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Ending<()>> {
        self.started.start_once();
        if let Some(memory) = &mut *self.memory {
            ready!(memory.poll_wait(cx));
        }
        match self.controls.get() {
            Some(controls) if !controls.is_running() => {
                controls.poll_admission(self.plan.borrow(), cx)
            }
            _ => Poll::Ready(Ok(())),
        }
    }

    #[inline]
    pub(crate) fn poll_cutoff(&mut self, cx: &mut Context<'_>) -> Poll<KsefApiError> {
        let Some(controls) = self.controls.get() else {
            return Poll::Pending;
        };
        controls.poll_cutoff(self.plan.borrow(), ledger(&self.memory), cx)
    }

    #[inline]
    pub(crate) fn attempts(&self) -> u32 {
        self.memory.as_ref().map_or(0, |memory| memory.attempts)
    }

    /// What the requests of the attempt that has just ended did.
    pub(crate) fn effects(&self) -> Effects {
        ledger(&self.memory).map(|it| it.effects(self.plan.borrow())).unwrap_or_default()
    }

    pub(crate) fn pass_on(&self) {
        ledger(&self.memory).inspect(|it| it.pass_on());
    }
}

pub(super) fn ledger(memory: &Lazy<Memory>) -> Option<&Ledger> {
    Some(memory.as_ref()?.ledger.as_ref()?)
}
