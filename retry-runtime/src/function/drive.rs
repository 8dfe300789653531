//! The attribute's loop, as a future that can be named.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::hooks::{Classifier, Observer};
use super::{DEFAULT_NAME, Extras, Mode, Parts, State, WithHttpRetry};
use crate::call::Plan;
use crate::call::ledger::{self, Effects, Tally};
use crate::error::KsefApiError;

impl<F, Fut, T, E, K, H, C> Future for WithHttpRetry<F, Fut, K, H, C>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: From<KsefApiError>,
    K: Classifier<E>,
    H: Observer<E>,
    C: Future,
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Parts { attempt, state, .. } = self.as_mut().project();
        if !matches!(state.mode, Mode::Plain) {
            return self.project().poll_loop(None, cx);
        }
        match ready!(state.poll_plain(attempt, cx)) {
            (Ok(value), _) => {
                state.call.succeeded(DEFAULT_NAME);
                Poll::Ready(Ok(value))
            }
            (Err(error), tally) => self.project().poll_loop(Some((error, tally)), cx),
        }
    }
}

impl<F: FnMut() -> Fut, Fut: Future> State<F> {
    #[inline]
    fn poll_plain(
        &mut self,
        attempt: Pin<&mut Option<Fut>>,
        cx: &mut Context<'_>,
    ) -> Poll<(Fut::Output, Tally)> {
        self.call.start_once();
        ledger::tally(&mut self.effects, || poll_operation(&mut self.operation, attempt, cx))
    }
}

impl<F, Fut, T, E, K, H, C> Parts<'_, F, Fut, K, H, C>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: From<KsefApiError>,
    K: Classifier<E>,
    H: Observer<E>,
    C: Future,
{
    /// All but the success of a plain attempt, which `poll` keeps short.
    #[inline(never)]
    fn poll_loop(self, mut failed: Option<(E, Tally)>, cx: &mut Context<'_>) -> Poll<Result<T, E>> {
        let Self { mut attempt, mut cancel, classify, on_retry, state } = self;
        let classify = |error: &E| classify.classify(error);
        let mut on_retry = |error: &E, retry: &_| on_retry.on_retry(error, retry);
        let basic = Plan {
            name: DEFAULT_NAME,
            policy: state.policy,
            retry_codes: &[],
            idempotent: None,
            is_outer_loop: true,
        };
        loop {
            match &mut state.mode {
                Mode::Plain => {
                    let ending = match failed.take() {
                        Some((error, tally)) => (Err(error), tally),
                        None => ready!(state.poll_plain(attempt.as_mut(), cx)),
                    };
                    attempt.set(None);
                    match state.call.settle(ending, &basic, classify, &mut on_retry) {
                        ControlFlow::Break(result) => return Poll::Ready(result),
                        ControlFlow::Continue(wait) => state.mode = Mode::Waiting(wait),
                    }
                }
                Mode::Waiting(wait) => {
                    ready!(wait.as_mut().poll(cx));
                    (state.mode, state.effects) = (Mode::Plain, Effects::NONE);
                }
                Mode::Controlled(extras) => {
                    let Extras { controls, name, retry_codes, idempotent } = &mut **extras;
                    let plan = Plan { name: *name, retry_codes, idempotent: *idempotent, ..basic };
                    let ending = ready!(controls.poll_attempt(&plan, cancel.as_mut(), cx, |cx| {
                        poll_operation(&mut state.operation, attempt.as_mut(), cx)
                    }));
                    attempt.set(None);
                    if let ControlFlow::Break(result) =
                        controls.settle(ending, &plan, E::from, classify, &mut on_retry)
                    {
                        return Poll::Ready(result);
                    }
                }
            }
        }
    }
}

/// Polls the running attempt, starting one if there is none.
#[inline]
fn poll_operation<Fut: Future>(
    operation: &mut impl FnMut() -> Fut,
    mut attempt: Pin<&mut Option<Fut>>,
    cx: &mut Context<'_>,
) -> Poll<Fut::Output> {
    loop {
        match attempt.as_mut().as_pin_mut() {
            Some(running) => return running.poll(cx),
            None => attempt.set(Some(operation())),
        }
    }
}
