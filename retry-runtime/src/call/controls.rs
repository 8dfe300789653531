//! The steps of a call that the library may hold back or cut off: by a deadline, a timeout,
//! `cancel`, a limiter or a breaker.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::Instant;

use super::deadline;
use super::fallible::Fallible;
use super::gates::Gates;
use super::ledger::{self, Effects};
use super::rules::{self, Course, Plan, Retry};
use crate::alarm::Alarm;
use crate::error::{ErrorKind, KsefApiError};
use crate::failure::{Classify, Failure, Fate};
use crate::telemetry::metrics::Stopwatch;

pub(crate) struct Controls {
    pub(crate) gates: Gates,
    course: Course,
    stage: Stage,
    deadline: Option<Instant>,
    alarm: Alarm,
    /// Of the running attempt.
    effects: Effects,
    /// Whether its last poll ended at an inner call's limiter.
    is_paced_inside: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Waiting { until: Instant },
    AtGates,
    Running { timeout: Option<Instant> },
}

/// What the body returned, or the error with which the library ended the attempt.
pub(crate) type Ending<R> = Result<R, KsefApiError>;

impl Controls {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            gates: Gates::default(),
            course: Course::since(Stopwatch::IDLE),
            stage: Stage::New,
            deadline: None,
            alarm: Alarm::default(),
            effects: Effects::NONE,
            is_paced_inside: false,
        }
    }

    /// Polls one attempt, from the wait before it to its end. `body` is first called once the
    /// attempt is let in.
    #[inline]
    pub(crate) fn poll_attempt<R>(
        &mut self,
        plan: &Plan<'_>,
        cancel: Pin<&mut impl Future>,
        cx: &mut Context<'_>,
        body: impl FnOnce(&mut Context<'_>) -> Poll<R>,
    ) -> Poll<Ending<R>> {
        if cancel.poll(cx).is_ready() {
            return Poll::Ready(Err(self.interruption(ErrorKind::Cancelled)));
        }
        if !matches!(self.stage, Stage::Running { .. }) {
            ready!(self.poll_admission(plan, cx))?;
        }
        let (pacing, _enclosing) = (ledger::pacing(), self.gates.enclose());
        let polled = deadline::hand_down(self.deadline, || {
            ledger::tally(&mut self.effects, || rules::poll_body(plan.idempotent, || body(cx)))
        });
        self.is_paced_inside = ledger::pacing() != pacing;
        let Poll::Ready((result, tally)) = polled else {
            let cutoff = ready!(self.poll_cutoff(cx));
            if self.is_paced_inside {
                self.gates.excuse();
            }
            return Poll::Ready(Err(cutoff));
        };
        self.effects = tally.effects();
        Poll::Ready(Ok(result))
    }

    /// Ends the call, or sets the wait before its next attempt.
    #[inline]
    pub(crate) fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        plan: &Plan<'_>,
        convert: impl FnOnce(KsefApiError) -> R::Error,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> ControlFlow<R> {
        let (next, result) = match ending {
            Ok(result) => {
                let Some(error) = result.error() else {
                    self.gates.leave(None);
                    self.course.succeeded(plan.name);
                    return ControlFlow::Break(result);
                };
                (self.failed(plan, &classify(error)), result)
            }
            // Judged before it is converted, since the user's type may keep only a part of it.
            Err(own) => (self.failed(plan, &own.classify()), R::from_error(convert(own))),
        };
        match (next, result.error()) {
            (ControlFlow::Break(()), _) => return ControlFlow::Break(result),
            (ControlFlow::Continue(Some(retry)), Some(error)) => on_retry(error, &retry),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn poll_admission(&mut self, plan: &Plan<'_>, cx: &mut Context<'_>) -> Poll<Ending<()>> {
        let is_new = matches!(self.stage, Stage::New);
        if is_new {
            self.course = Course::since(Stopwatch::start());
            self.deadline = match plan.policy.deadline() {
                Some(allowed) => Some(deadline::within_inherited(Instant::now() + allowed)),
                None => deadline::inherited(),
            };
            self.stage = Stage::AtGates;
        }
        // Nothing can stop this attempt, so a second reading of the clock is saved.
        let is_clear = is_new && deadline::inherited().is_none() && self.gates.is_empty();
        if !is_clear {
            ready!(self.poll_wait_and_gates(plan, cx))?;
        }
        let timeout = plan.policy.attempt_timeout().map(|allowed| Instant::now() + allowed);
        self.stage = Stage::Running { timeout };
        self.effects = rules::begin_attempt(plan.idempotent);
        Poll::Ready(Ok(()))
    }

    fn poll_wait_and_gates(&mut self, plan: &Plan<'_>, cx: &mut Context<'_>) -> Poll<Ending<()>> {
        if let Stage::Waiting { until } = self.stage {
            ready!(self.alarm.poll(until, cx));
            self.stage = Stage::AtGates;
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Err(self.interruption(ErrorKind::DeadlineExceeded)));
        }
        match self.gates.poll_enter(plan.name, self.deadline, cx) {
            Poll::Pending => self.poll_cutoff(cx).map(Err),
            entered @ Poll::Ready(_) => entered,
        }
    }

    fn poll_cutoff(&mut self, cx: &mut Context<'_>) -> Poll<KsefApiError> {
        let timeout = if let Stage::Running { timeout } = self.stage { timeout } else { None };
        let cutoffs = [(self.deadline, ErrorKind::DeadlineExceeded), (timeout, ErrorKind::Timeout)];
        let set = cutoffs.into_iter().filter_map(|(at, kind)| Some((at?, kind)));
        let Some((at, kind)) = set.min_by_key(|&(at, _)| at) else {
            return Poll::Pending;
        };
        ready!(self.alarm.poll_urgent(at, cx));
        Poll::Ready(self.interruption(kind))
    }

    #[cold]
    fn interruption(&self, kind: ErrorKind) -> KsefApiError {
        match self.stage {
            Stage::Running { .. } => {
                KsefApiError::new(kind, Fate::Unknown, "the running attempt was dropped")
            }
            _ => KsefApiError::new(kind, Fate::Withheld, "no attempt was running"),
        }
    }

    /// `Continue(None)` goes round only to be refused at the gates, which is not a retry.
    #[cold]
    fn failed(&mut self, plan: &Plan<'_>, failure: &Failure) -> ControlFlow<(), Option<Retry>> {
        let retry = if let Stage::Running { .. } = self.stage {
            let delay = self.course.wait(plan, failure, self.gates.obey());
            self.gates.block(failure, delay, self.is_paced_inside);
            self.gates.leave(Some(failure));
            self.course.failed(plan, failure, self.effects, delay, self.deadline)
        } else {
            self.gates.turn_back();
            self.course.withheld(plan, failure);
            None
        };
        let Some(retry) = retry else {
            self.gates.shield_outer_limiters(failure);
            return ControlFlow::Break(());
        };
        if self.gates.is_shut_beyond(retry.delay, self.deadline) {
            self.stage = Stage::AtGates;
            return ControlFlow::Continue(None);
        }
        retry.announce(plan, failure);
        self.stage = Stage::Waiting { until: Instant::now() + retry.delay };
        ControlFlow::Continue(Some(retry))
    }
}
