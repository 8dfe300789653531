//! What can hold a call or a request back or cut it off: a deadline, a timeout, a limiter, a breaker.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::frame;
use super::ledger::{Inside, Ledger};
use super::passes::Passes;
use super::slots::{Permits, no_slot};
use super::tries::Tries;
use crate::alarm::Alarm;
use crate::breaker::Breaker;
use crate::decide::{self, Obstacles};
use crate::error::{Classify, Delivery, ErrorKind, Failure, KsefApiError, Report};
use crate::limiter::WaitLimit;
use crate::outcome::Outcome;
use crate::plan::Plan;
use crate::telemetry::Name;

#[derive(Default)]
pub(crate) struct Controls {
    stage: Stage,
    /// When a call's attempt began, if it has a timeout.
    began: Option<Instant>,
    /// Its own deadline, or an enclosing call's if that comes first.
    pub(super) deadline: Option<Instant>,
    /// A request leaves an enclosing call's deadline to that call, which drops the whole body.
    leaves_deadline: bool,
    alarm: Alarm,
    pub(crate) permits: Permits,
    pub(crate) passes: Passes,
}

#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    New,
    BetweenAttempts,
    Running,
}

impl Controls {
    /// Controls whose only part is this deadline.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self { stage: Stage::Running, deadline: Some(deadline), ..Self::default() }
    }

    fn has_gates(&self) -> bool {
        !self.permits.is_empty() || self.passes.breakers().next().is_some()
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.stage == Stage::Running
    }

    /// Sets the deadline, which is `allowed` from now unless an enclosing one comes first.
    pub(crate) fn start(&mut self, allowed: Option<Duration>, is_request: bool) {
        let own = allowed.map(|allowed| Instant::now() + allowed);
        let inherited = frame::deadline();
        self.deadline = own.into_iter().chain(inherited).min();
        self.leaves_deadline = is_request && self.deadline == inherited;
        self.stage = Stage::BetweenAttempts;
    }

    /// Lets an attempt of a call in, or gives the error with which the call ends.
    pub(super) fn poll_admission(
        &mut self,
        plan: &Plan,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        let is_new = self.stage == Stage::New;
        if is_new {
            self.start(plan.policy.deadline(), false);
        }
        // A deadline that was set just now cannot have passed, which saves reading the clock.
        if !is_new || self.has_gates() || frame::deadline().is_some() {
            ready!(self.poll_enter(plan.name, cx))?;
        }
        (self.stage, self.began) =
            (Stage::Running, plan.policy.attempt_timeout().map(|_| Instant::now()));
        Poll::Ready(Ok(()))
    }

    /// Ready once it holds its slots and has passed its breakers.
    pub(crate) fn poll_enter(
        &mut self,
        name: Name,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), KsefApiError>> {
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Err(self.interruption(ErrorKind::DeadlineExceeded)));
        }
        // There is no point in queueing for a call that a breaker will refuse.
        if self.permits.is_about_to_queue() {
            self.passes.check()?;
        }
        if self.permits.poll_take(name, self.deadline, cx).map_err(no_slot)?.is_pending() {
            return self.poll_cutoff(None, cx).map(Err);
        }
        Poll::Ready(self.passes.take().map(|()| self.stage = Stage::Running))
    }

    /// Ready once the deadline has come, or a call's attempt has been idle for its timeout.
    pub(super) fn poll_running(
        &mut self,
        plan: &Plan,
        ledger: Option<&Arc<Ledger>>,
        cx: &mut Context<'_>,
    ) -> Poll<KsefApiError> {
        let idle_since = || self.began.max(ledger.and_then(Ledger::busy_until));
        let due = plan.policy.attempt_timeout().and_then(|timeout| Some(idle_since()? + timeout));
        let cutoff = ready!(self.poll_cutoff(due, cx));
        ledger.inspect(|ledger| ledger.note_timeout());
        Poll::Ready(cutoff)
    }

    /// Ready at the deadline, or with a timeout if that is `due` first.
    pub(crate) fn poll_cutoff(
        &mut self,
        due: Option<Instant>,
        cx: &mut Context<'_>,
    ) -> Poll<KsefApiError> {
        let deadline = self.deadline.filter(|_| !self.leaves_deadline);
        let Some(at) = due.into_iter().chain(deadline).min() else { return Poll::Pending };
        let kind =
            if deadline == Some(at) { ErrorKind::DeadlineExceeded } else { ErrorKind::Timeout };
        self.alarm.poll(at, cx).map(|()| self.interruption(kind))
    }

    /// Ends the attempt, and tells the breakers whether the service `is_down`.
    #[inline]
    pub(crate) fn leave(&mut self, is_down: impl Fn(&Breaker) -> Option<bool>) {
        if self.is_running() {
            self.permits.spend();
        }
        self.passes.report(is_down);
        self.stage = Stage::BetweenAttempts;
    }

    /// Puts off an attempt that has been let in. It keeps its slots.
    pub(crate) fn pause(&mut self) {
        self.permits.step_aside();
        self.passes.report(|_| None);
        self.stage = Stage::BetweenAttempts;
    }

    /// Frees what was taken for an attempt that will not be made now.
    pub(crate) fn turn_back(&mut self) {
        self.pause();
        self.permits.give_back();
    }

    /// What a loop ends with if its next attempt is not let in: its last real error, if it has one.
    pub(crate) fn refuse(
        &mut self,
        tries: &Tries,
        refusal: KsefApiError,
    ) -> (KsefApiError, Report, Outcome) {
        self.turn_back();
        let outcome = decide::outcome_of(&refusal.classify());
        let error = tries.last_error().filter(|_| outcome != Outcome::Cancelled).unwrap_or(refusal);
        let mut report = error.history().report.clone();
        self.sign(&error.classify(), &mut report);
        (error, report, outcome)
    }

    /// Ends a failed attempt, and charges it to the limiter and the breakers that have not had it.
    /// Gives what then stands in the way of a retry.
    pub(crate) fn charge(
        &mut self,
        failure: &Failure,
        wait: Duration,
        inside: &mut Inside,
    ) -> Obstacles {
        let Inside { counts, report, .. } = inside;
        let block = decide::block(failure, wait, report.has_blocked);
        if let Some((limiter, block)) = self.permits.limiters().next().zip(block) {
            limiter.block_for(block);
            report.has_blocked = true;
        }
        let is_down = decide::shows_outage(failure, counts).filter(|_| !report.is_no_outage);
        self.leave(|breaker| is_down.filter(|_| !report.counted_by.contains(&breaker.id())));
        self.sign(failure, report);
        // The wait between attempts always ends before the deadline, so it needs no timer.
        self.alarm = Alarm::default();
        let wait_limit = WaitLimit::Deadline(self.deadline);
        Obstacles {
            time_left: self.deadline.map(|deadline| deadline - Instant::now()),
            is_own_deadline: !self.leaves_deadline,
            breaker_open_for: self.passes.breakers().filter_map(Breaker::surely_open_for).max(),
            has_no_slot: self.permits.limiters().any(|it| it.would_refuse(wait_limit)),
        }
    }

    /// Adds to a report that these limiters and breakers have had the failure.
    fn sign(&self, failure: &Failure, report: &mut Report) {
        report.has_blocked |= self.has_gates() && failure.delivery == Delivery::HeldBack;
        report.add_breakers(self.passes.breakers().map(Breaker::id));
    }

    #[cold]
    pub(super) fn interruption(&self, kind: ErrorKind) -> KsefApiError {
        if self.is_running() {
            KsefApiError::new(kind, Delivery::Unknown, "the running attempt was dropped")
        } else {
            KsefApiError::new(kind, Delivery::HeldBack, "no attempt was running")
        }
    }
}
