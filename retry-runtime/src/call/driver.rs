//! The first half of the one retry loop: wait, get let in, and poll an attempt.
//!
//! ```text
//! loop {
//!     let ending = call.attempt(body).await;
//!     if let Some(result) = call.settle(ending, ..) { break result }
//! }
//! ```
//!
//! The loop itself stands where the body does, so that the body can borrow as in a plain function.

use std::borrow::Borrow;
use std::future::{Pending, pending};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::controls::MaybeControls;
use super::mark::{Counts, Mark};
use super::record::Record;
use super::scope;
use super::wait::Wait;
use crate::decide::Effects;
use crate::error::{ErrorKind, KsefApiError};
use crate::plan::Plan;
use crate::telemetry::metrics::Stopwatch;

/// `P` is a `Plan` or a reference to one, and `C` is [`MaybeControls`].
#[doc(hidden)]
pub struct Call<P, C> {
    pub(crate) plan: P,
    pub(super) state: State,
    pub(crate) controls: C,
}

/// Both parts are made when first needed, so that a plain success allocates nothing.
#[derive(Default)]
pub(super) struct State {
    /// Of the running attempt.
    pub(super) record: OnceLock<Arc<Record>>,
    pub(super) memory: Option<Box<Memory>>,
    pub(super) started: Stopwatch,
}

/// What a call carries from one attempt to the next.
#[derive(Default)]
pub(super) struct Memory {
    /// Those that have failed.
    pub(super) attempts: u32,
    pub(super) maybe_processed: bool,
    /// What the call ends with if its next attempt is ruled out.
    pub(super) last_error: Option<KsefApiError>,
    /// Whether a request's failure ended the attempt before the wait.
    pub(super) has_failed_request: bool,
    pub(super) wait: Option<Pin<Box<Wait>>>,
    /// Under `idempotent = false`, the running attempt is a write to the calls around it.
    pub(super) declared_write: Option<Box<Mark>>,
}

/// What the body returned, or the error with which the library ended the attempt.
#[doc(hidden)]
pub type Ending<R> = Result<R, KsefApiError>;

impl<P: Borrow<Plan>, C: MaybeControls> Call<P, C> {
    #[inline]
    pub(crate) fn new(plan: P, controls: C) -> Self {
        Self { plan, state: State::default(), controls }
    }

    #[inline]
    pub fn attempt<F>(&mut self, body: F) -> Attempt<'_, P, C, Pending<()>, F> {
        self.attempt_until(pending(), body)
    }

    #[inline]
    pub fn attempt_until<X, F>(&mut self, cancel: X, body: F) -> Attempt<'_, P, C, X, F> {
        Attempt { call: self, cancel, body }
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
        self.state.started.start_once();
        if let Some(controls) = self.controls.get()
            && cancel.poll(cx).is_ready()
        {
            return Poll::Ready(Err(controls.interruption(ErrorKind::Cancelled)));
        }
        ready!(self.poll_admission(cx))?;
        if self.plan.borrow().idempotent == Some(false) {
            self.state.declare_write();
        }
        let controls = self.controls.get().map(|controls| &*controls);
        match scope::enter(self.plan.borrow(), &self.state, controls, || body(cx)) {
            Poll::Ready(result) => Poll::Ready(Ok(result)),
            Poll::Pending => self.poll_cutoff(cx).map(Err),
        }
    }

    /// Ready once the wait is over and the attempt holds its slots.
    #[inline]
    pub(crate) fn poll_admission(&mut self, cx: &mut Context<'_>) -> Poll<Ending<()>> {
        self.state.started.start_once();
        if let Some(memory) = &mut self.state.memory {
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
        controls.poll_cutoff(self.plan.borrow(), self.state.record.get().map(Arc::as_ref), cx)
    }

    #[inline]
    pub(crate) fn attempts(&self) -> u32 {
        self.state.attempts()
    }

    /// Of the attempt that has just ended.
    pub(crate) fn effects(&self) -> Effects {
        self.state.record.get().map(|record| record.lock().effects()).unwrap_or_default()
    }
}

impl State {
    pub(super) fn with_record(record: Arc<Record>) -> Self {
        Self { record: record.into(), ..Self::default() }
    }

    #[inline]
    pub(super) fn attempts(&self) -> u32 {
        self.memory.as_ref().map_or(0, |memory| memory.attempts)
    }

    #[cold]
    fn declare_write(&mut self) {
        let mark = &mut self.memory.get_or_insert_default().declared_write;
        mark.get_or_insert_with(|| Box::new(Mark::new(Counts::in_doubt(true)))).join();
    }
}

impl Memory {
    #[cold]
    fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(wait) = &mut self.wait {
            ready!(wait.as_mut().poll(cx));
            self.wait = None;
        }
        Poll::Ready(())
    }
}

pin_project! {
    #[doc(hidden)]
    pub struct Attempt<'a, P, C, X, F> {
        call: &'a mut Call<P, C>,
        #[pin]
        cancel: X,
        #[pin]
        body: F,
    }
}

impl<P: Borrow<Plan>, C: MaybeControls, X: Future, F: Future> Future for Attempt<'_, P, C, X, F> {
    type Output = Ending<F::Output>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.call.poll_attempt(this.cancel, cx, |cx| this.body.poll(cx))
    }
}
