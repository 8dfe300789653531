//! The first half of a call's loop: wait, get let in, and poll an attempt. `settle` is the second.
//!
//! The loop itself is written beside the body, by the macro or in `WithHttpRetry::poll`, so that
//! the body can borrow as in a plain function.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::task::coop::consume_budget;

use super::controls::Controls;
use super::frame;
use super::ledger::Inside;
use super::tries::Tries;
use crate::error::{ErrorKind, KsefApiError};
use crate::lazy::Lazy;
use crate::plan::Plan;
use crate::telemetry::metrics::Stopwatch;

/// The parts of a call, lent by the loop that owns them. Where that has no controls, all code for
/// them compiles away.
pub(crate) struct Call<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) controls: Option<&'a mut Controls>,
    pub(crate) tries: &'a mut Lazy<Tries>,
    pub(crate) started: &'a mut Stopwatch,
}

/// What the body returned, or the error with which the library ended the attempt.
pub(crate) type Ending<R> = Result<R, KsefApiError>;

impl Call<'_> {
    /// Polls one attempt, from the wait before it to its end. `body` is first called once the
    /// attempt is let in.
    #[inline]
    pub(crate) fn poll_attempt<R>(
        mut self,
        cancel: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<R>,
    ) -> Poll<Ending<R>> {
        self.started.start_once();
        let refused = self.tries.as_mut().and_then(|tries| tries.refusal.take());
        let admitted =
            refused.map_or_else(|| self.poll_admission(cancel, cx), |it| Poll::Ready(Err(it)));
        if let Err(refusal) = ready!(admitted) {
            // Or a body that loops on refusals would never give way to the call around it.
            if pin!(consume_budget()).poll(cx).is_ready() {
                return Poll::Ready(Err(refusal));
            }
            self.tries.get_or_insert_default().refusal = Some(refusal);
            return Poll::Pending;
        }
        let polled = frame::enter(self.plan, self.tries, self.controls.as_deref(), || body(cx));
        let (Poll::Pending, Some(controls)) = (&polled, self.controls) else {
            return polled.map(Ok);
        };
        let ledger = self.tries.as_ref().and_then(|tries| tries.ledger.as_ref());
        controls.poll_running(self.plan, ledger, cx).map(Err)
    }

    #[inline(always)]
    #[expect(clippy::inline_always, reason = "a call would add a third to `with_http_retry`")]
    fn poll_admission(
        &mut self,
        cancel: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
    ) -> Poll<Ending<()>> {
        if let Some(controls) = self.controls.as_ref().filter(|_| cancel.poll(cx).is_ready()) {
            return Poll::Ready(Err(controls.interruption(ErrorKind::Cancelled)));
        }
        ready!(Tries::poll_wait(self.tries, cx));
        if let Some(controls) = self.controls.as_mut().filter(|it| !it.is_running()) {
            ready!(controls.poll_admission(self.plan, cx))?;
        }
        Poll::Ready(self.declare_write())
    }

    /// Under `idempotent = false`, enters this attempt as a write in the enclosing attempts.
    #[inline]
    pub(crate) fn declare_write(&mut self) -> Ending<()> {
        if self.plan.idempotent == Some(false) {
            self.tries.get_or_insert_default().declare_write()?;
        }
        Ok(())
    }
}

/// Makes one attempt, and leaves it to the caller to judge what happened inside.
pub(crate) async fn run_once<F: Future>(
    plan: &Plan,
    mut controls: Controls,
    body: F,
) -> (Ending<F::Output>, Inside) {
    let (mut body, tries, started) = (pin!(body), &mut Lazy::default(), &mut Stopwatch::default());
    let attempt = poll_fn(|cx| {
        let call = Call { plan, controls: Some(&mut controls), tries, started };
        call.poll_attempt(pin!(pending::<()>()), cx, |cx| body.as_mut().poll(cx))
    });
    (attempt.await, tries.as_deref().map(Tries::inside).unwrap_or_default())
}
