//! The first half of a call's loop: wait, get let in, and poll an attempt. `settle` is the second.
//!
//! The loop itself is written beside the body, by the macro or in `WithHttpRetry::poll`, so that
//! the body can borrow as in a plain function.

use std::borrow::Borrow;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use super::controls::{Controls, MaybeControls};
use super::frame;
use super::ledger::{Inside, Ledger};
use super::tries::Tries;
use crate::error::{ErrorKind, KsefApiError};
use crate::lazy::Lazy;
use crate::plan::Plan;
use crate::telemetry::metrics::Stopwatch;

/// `P` is a `Plan` or a reference to one, and `C` is [`MaybeControls`].
#[doc(hidden)]
pub struct Call<P, C> {
    pub(crate) plan: P,
    pub(crate) controls: C,
    pub(super) tries: Lazy<Tries>,
    pub(crate) started: Stopwatch,
}

/// What the body returned, or the error with which the library ended the attempt.
#[doc(hidden)]
pub type Ending<R> = Result<R, KsefApiError>;

impl<P: Borrow<Plan>, C: MaybeControls> Call<P, C> {
    #[inline]
    pub(crate) fn new(plan: P, controls: C) -> Self {
        Self { plan, controls, tries: Lazy::default(), started: Stopwatch::UNSTARTED }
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
        ready!(self.poll_wait(cx));
        if let Some(controls) = self.controls.get().filter(|it| !it.is_running()) {
            ready!(controls.poll_admission(self.plan.borrow(), cx))?;
        }
        self.declare_write()?;
        if let Poll::Ready(result) = self.poll_body(|| body(cx)) {
            return Poll::Ready(Ok(result));
        }
        let Some(controls) = self.controls.get() else { return Poll::Pending };
        let ledger = self.tries.as_deref().and_then(Tries::open_ledger);
        controls.poll_cutoff(self.plan.borrow().policy.attempt_timeout(), ledger, cx).map(Err)
    }

    #[inline]
    pub(crate) fn poll_wait(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.tries.as_mut().map_or(Poll::Ready(()), |tries| tries.poll_wait(cx))
    }

    /// Under `idempotent = false`, enters this attempt as a write in the enclosing attempts.
    #[inline]
    pub(crate) fn declare_write(&mut self) -> Ending<()> {
        if self.plan.borrow().idempotent == Some(false) {
            self.tries.get_or_insert_default().declare_write()?;
        }
        Ok(())
    }

    /// Polls the body inside the frame of its attempt.
    #[inline]
    pub(crate) fn poll_body<T>(&mut self, poll: impl FnOnce() -> T) -> T {
        let controls = self.controls.get().map(|controls| &*controls);
        frame::enter(self.plan.borrow(), &mut self.tries, controls, poll)
    }
}

/// Makes one attempt, and leaves it to the caller to judge what happened inside.
pub(crate) async fn run_once<F: Future>(
    plan: &Plan,
    controls: Controls,
    body: F,
) -> (Ending<F::Output>, Inside) {
    let (mut call, mut body) = (Call::new(plan, controls), pin!(body));
    let attempt =
        poll_fn(|cx| call.poll_attempt(pin!(pending::<()>()), cx, |cx| body.as_mut().poll(cx)));
    let ending = attempt.await;
    (
        ending,
        call.tries.as_deref().and_then(Tries::open_ledger).map(Ledger::read).unwrap_or_default(),
    )
}
