//! The second half of the retry loop: account for an attempt, and act on the decision.

use std::borrow::Borrow;
use std::time::Duration;

use tokio::time::Instant;

use super::controls::{Controls, MaybeControls};
use super::driver::{Call, Ending, ledger};
use super::fallible::Fallible;
use super::frame;
use super::gates::Gates;
use super::ledger::Ledger;
use super::mark::Mark;
use super::memory::{Lazy, Memory};
use super::wait::Wait;
use crate::decide::{self, Counts, Decision, Effects, Situation};
use crate::error::{Classify, Delivery, Failure, Flag, KsefApiError, hidden_write};
use crate::plan::{Plan, Role};
use crate::telemetry::metrics::Stopwatch;
use crate::telemetry::{Outcome, events, metrics};

/// A retry that is about to happen, as `on_retry` sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The number of the attempt that failed, counted from 1.
    pub attempt: u32,
    /// The wait before the next one.
    pub delay: Duration,
}

impl<P: Borrow<Plan>, C: MaybeControls> Call<P, C> {
    /// Gives the call's result, or `None` if another attempt follows. Only a call with controls
    /// needs `convert`.
    #[inline]
    pub(crate) fn settle_attempt<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        convert: Option<impl FnMut(KsefApiError) -> R::Error>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        if matches!(&ending, Ok(result) if result.error().is_none()) {
            self.settling().succeeded();
            return ending.ok();
        }
        self.settling().settle_failure(ending, convert, classify, on_retry)
    }

    #[inline]
    pub(crate) fn settling(&mut self) -> Settling<'_> {
        Settling {
            plan: self.plan.borrow(),
            memory: &mut self.memory,
            started: self.started,
            controls: self.controls.get(),
        }
    }
}

/// A call between two attempts. It is not generic, so this code is compiled once.
pub(crate) struct Settling<'a> {
    plan: &'a Plan,
    memory: &'a mut Lazy<Memory>,
    started: Stopwatch,
    controls: Option<&'a mut Controls>,
}

impl Settling<'_> {
    #[inline]
    pub(crate) fn succeeded(&mut self) {
        if let Some(controls) = &mut self.controls {
            controls.leave(Some(false));
        }
        if self.plan.starts_over {
            ledger(self.memory).inspect(|it| it.pass_on());
        }
        if self.plan.role != Role::Request {
            let attempts = self.attempts().saturating_add(1);
            metrics::succeeded(self.plan.name, attempts, self.started);
        }
    }

    #[cold]
    fn settle_failure<R: Fallible>(
        mut self,
        ending: Ending<R>,
        mut convert: Option<impl FnMut(KsefApiError) -> R::Error>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        let can_convert = convert.is_some();
        let mut convert = |error| convert.as_mut().map(|convert| R::from_error(convert(error)));
        let (failure, retry, result) = match ending {
            Err(refusal) if !self.is_running() => return convert(self.end_unadmitted(refusal)),
            // Judged before it is converted, since the user's type may keep only a part of it.
            Err(cutoff) => {
                let failure = cutoff.classify();
                let retry = self.retry_or_end(&failure);
                (failure, retry, convert(cutoff)?)
            }
            Ok(result) => {
                let failure = classify(result.error()?);
                let retry = self.retry_or_end(&failure);
                (failure, retry, result)
            }
        };
        let (Some(retry), Some(error)) = (retry, result.error()) else {
            return Some(result);
        };
        on_retry(error, &retry);
        if can_convert
            && self.plan.idempotent != Some(true)
            && failure.origin.is_none()
            && let Some(write) = hidden_write::drop_and_find(result)
        {
            Mark::new(Counts::in_doubt(true));
            self.end(&write.classify(), Outcome::WriteGuard);
            return convert(write);
        }
        self.wait(&failure, retry);
        None
    }

    fn retry_or_end(&mut self, failure: &Failure) -> Option<Retry> {
        match self.judge(failure) {
            Ok(retry) => Some(retry),
            Err(outcome) => {
                self.end(failure, outcome);
                None
            }
        }
    }

    /// Accounts for a failed attempt, and gives the retry that should follow or the reason why not.
    pub(crate) fn judge(&mut self, failure: &Failure) -> Result<Retry, Outcome> {
        let effects = self.note_effects(failure);
        let attempts = self.attempts();
        let is_paced = self.gates().is_some_and(Gates::is_paced);
        let wait = decide::wait(&self.plan.policy, is_paced, attempts, failure, rand::random());
        self.leave_gates(failure, effects, wait);

        let deadline = self.controls.as_ref().map_or_else(frame::deadline, |it| it.deadline());
        let situation = Situation {
            attempts,
            effects,
            time_left: deadline.map(|deadline| deadline - Instant::now()),
            breaker_open_for: self.gates().and_then(Gates::breaker_open_for),
            has_no_slot: self.gates().is_some_and(|gates| gates.has_no_slot(deadline)),
        };
        let decision = decide::after_attempt(self.plan, failure, wait, &situation);
        // The last failure of a request inside a call is counted as that call's.
        if self.plan.role != Role::Request {
            metrics::attempt_ended(self.plan.name, failure);
        }
        match decision {
            Decision::Wait(delay) => {
                self.write_history(failure);
                Ok(Retry { attempt: attempts, delay })
            }
            Decision::Stop(outcome) => Err(outcome),
        }
    }

    /// Makes the next attempt begin with the wait of `retry`.
    pub(crate) fn wait(&mut self, failure: &Failure, retry: Retry) {
        events::retrying(self.plan.name, retry.attempt, retry.delay, failure);
        if self.plan.role == Role::Request {
            metrics::attempt_ended(self.plan.name, failure);
        }
        if let Some(controls) = &mut self.controls {
            controls.disarm();
        }
        let memory = self.memory.get_or_insert_default();
        memory.has_failed_request =
            memory.ledger.take().is_some_and(|ledger| ledger.has_failed_request());
        let may_be_refused = self.controls.is_some() || memory.has_failed_request;
        memory.last_error = may_be_refused.then(|| failure.to_error()).flatten();
        memory.wait = Some(Box::pin(Wait::new(retry.delay)));
    }

    /// Ends a request whose failure is left to a call that has failed `earlier_attempts` times.
    /// Gives the reason if the request's own limiter or breaker rules that call's retry out.
    pub(crate) fn leave_to_call(
        &mut self,
        failure: &Failure,
        earlier_attempts: u32,
    ) -> Option<Outcome> {
        self.memory.get_or_insert_default().attempts = earlier_attempts;
        let own = failure.origin.as_ref().map(|origin| (origin, origin.attempts()));
        let stop = self.judge(failure).err();
        // The count of the call's attempts is for the call to write.
        own.inspect(|(origin, attempts)| origin.set_attempts(*attempts));
        self.tell_enclosing_attempts(failure);
        stop.filter(|outcome| {
            matches!(outcome, Outcome::CircuitOpen | Outcome::NoSlot)
                || (*outcome == Outcome::Deadline
                    && self.controls.as_ref().is_some_and(|it| it.has_own_deadline()))
        })
    }

    /// Ends a call whose next attempt was not let in. It gives the last real error if there is one.
    pub(crate) fn end_unadmitted(&mut self, refusal: KsefApiError) -> KsefApiError {
        if let Some(controls) = &mut self.controls {
            controls.turn_back();
        }
        let outcome = decide::outcome_of(&refusal.classify());
        let last = self.memory.as_mut().and_then(|memory| memory.last_error.take());
        let error = last.filter(|_| outcome != Outcome::Cancelled).unwrap_or(refusal);
        self.end(&error.classify(), outcome);
        error
    }

    /// Ends the call with this failure.
    pub(crate) fn end(&mut self, failure: &Failure, outcome: Outcome) {
        let attempts = self.attempts();
        self.write_history(failure);
        let has_given_up = decide::is_given_up(self.plan, failure, attempts, outcome);
        let inside = ledger(self.memory);
        if has_given_up || inside.is_some_and(Ledger::has_given_up) {
            failure.raise(Flag::GivenUp);
        }
        if let (Some(spent), Some(origin)) =
            (inside.and_then(|it| it.spent_behind(failure)), &failure.origin)
        {
            origin.set_attempts(spent.attempts);
        }
        inside.inspect(|it| it.pass_on());
        if self.plan.role != Role::Request {
            frame::with(|frames| frames.note_gave_up(None, 0, has_given_up));
        }
        self.tell_enclosing_attempts(failure);
        if self.plan.role != Role::Request {
            events::giving_up(self.plan.name, attempts, outcome, failure);
            metrics::call_ended(self.plan.name, outcome, attempts, self.started);
        }
    }

    /// Counts the attempt, and adds what its error reveals to what its ledger holds.
    fn note_effects(&mut self, failure: &Failure) -> Effects {
        let mut effects = ledger(self.memory).map(|it| it.effects(self.plan)).unwrap_or_default();
        if failure.has(Flag::GivenUp) && !self.plan.starts_over {
            frame::with(|frames| frames.note_gave_up(None, 0, true));
        }
        let memory = self.memory.get_or_insert_default();
        memory.attempts = memory.attempts.saturating_add(1);
        memory.has_failed_request = false;

        let is_declared_write =
            self.plan.idempotent == Some(false) && !failure.delivery.had_no_effect();
        if let Some(mut mark) = memory.declared_write.take().filter(|_| !is_declared_write) {
            mark.set(Counts::default());
        }
        let is_vouched = self.plan.idempotent == Some(true);
        if let Some(origin) = failure.origin.as_ref().filter(|_| is_vouched) {
            origin.lower(Flag::FromWrite);
        }
        let reveals_write = failure.from_write && !is_vouched;
        let is_in_doubt = failure.from_write || failure.delivery == Delivery::Unknown;
        // A request's own `Mark` has already recorded this in the enclosing attempts.
        if is_in_doubt && !self.plan.role.is_request() {
            Mark::new(Counts::in_doubt(reveals_write));
        }
        effects.holds_write |= reveals_write || is_declared_write;
        memory.maybe_processed |= effects.maybe_processed || is_in_doubt || is_declared_write;
        effects
    }

    fn leave_gates(&mut self, failure: &Failure, effects: Effects, wait: Duration) {
        let Some(controls) = &mut self.controls else { return };
        let (has_blocked, is_counted) =
            ledger(self.memory).map(Ledger::charges).unwrap_or_default();
        // Prefer the error's own flag: the ledger's may come from another failure in this attempt.
        let has_blocked =
            failure.origin.as_ref().map_or(has_blocked, |it| it.has(Flag::HasBlocked));
        if let Some(innermost) = controls.gates().and_then(|gates| gates.limiters().next())
            && let Some(block) = decide::block(failure, wait, has_blocked)
        {
            innermost.block_for(block);
            failure.raise(Flag::HasBlocked);
        }
        controls.leave(decide::shows_outage(failure, effects).filter(|_| !is_counted));
    }

    fn tell_enclosing_attempts(&self, failure: &Failure) {
        let has_failed_request = match ledger(self.memory) {
            Some(ledger) => ledger.has_failed_request(),
            None => self.memory.as_ref().is_some_and(|memory| memory.has_failed_request),
        };
        frame::with(|frames| {
            if has_failed_request {
                frames.note_failed_request();
            }
            let Some(gates) = self.gates() else { return };
            if failure.delivery == Delivery::HeldBack
                || (gates.is_paced() && failure.is_rate_limited())
            {
                frames.note_blocked();
            }
            frames.note_counted(|id| gates.breakers().any(|breaker| breaker.id() == id));
        });
    }

    fn write_history(&self, failure: &Failure) {
        let Some(origin) = &failure.origin else { return };
        if self.memory.as_ref().is_some_and(|memory| memory.maybe_processed) {
            origin.raise(Flag::MaybeProcessed);
        }
        // A call that only passes an error on keeps the count of the inner call that made it.
        if self.attempts() != 1 {
            origin.set_attempts(self.attempts());
        }
    }

    #[inline]
    fn attempts(&self) -> u32 {
        self.memory.as_ref().map_or(0, |memory| memory.attempts)
    }

    fn gates(&self) -> Option<&Gates> {
        self.controls.as_ref()?.gates()
    }

    fn is_running(&self) -> bool {
        self.controls.as_ref().is_none_or(|controls| controls.is_running())
    }
}
