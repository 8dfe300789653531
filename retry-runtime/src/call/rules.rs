//! Whether a failed attempt is tried again. Every way of making a call decides here.

use std::time::Duration;

use tokio::time::Instant;

use super::ledger::{self, Effects};
use crate::error::ErrorKind;
use crate::failure::{Failure, Fate};
use crate::policy::{Obey, RetryPolicy};
use crate::telemetry::metrics::{self, Stopwatch};
use crate::telemetry::{Name, Outcome, events};

/// The settings of a call that are plain data.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub name: Name,
    pub policy: RetryPolicy,
    pub retry_codes: &'a [u32],
    pub idempotent: Option<bool>,
    /// An outer loop by intent, which retries even what an inner call gave up on.
    pub is_outer_loop: bool,
}

/// A retry that is about to happen, as `on_retry` sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The number of the attempt that failed, counted from 1.
    pub attempt: u32,
    /// The wait before the next one.
    pub delay: Duration,
}

/// What a call remembers between attempts. It has no `Drop`, which keeps a success cheap.
#[derive(Clone, Copy)]
pub(super) struct Course {
    /// Attempts that have ended.
    attempts: u32,
    maybe_processed: bool,
    pub(super) started: Stopwatch,
}

impl Course {
    #[inline]
    pub(super) const fn since(started: Stopwatch) -> Self {
        Self { attempts: 0, maybe_processed: false, started }
    }

    #[inline]
    pub(super) fn succeeded(self, name: Name) {
        metrics::attempt_ended(name, None);
        metrics::call_ended(name, Outcome::Ok, self.attempts.saturating_add(1), self.started);
    }

    /// The wait that would follow the running attempt.
    pub(super) fn wait(self, plan: &Plan<'_>, failure: &Failure, obey: Obey) -> Duration {
        plan.policy.wait(self.attempts.saturating_add(1), failure.retry_after, obey, rand::random())
    }

    /// Takes note of a failed attempt. `None` means that the call ends with its error.
    pub(super) fn failed(
        &mut self,
        plan: &Plan<'_>,
        failure: &Failure,
        effects: Effects,
        delay: Duration,
        deadline: Option<Instant>,
    ) -> Option<Retry> {
        self.attempts = self.attempts.saturating_add(1);
        metrics::attempt_ended(plan.name, Some(failure));
        let wrote = self.note_effects(plan, failure, effects);

        let origin = failure.origin.as_ref();
        let is_worth_it = (failure.transient && failure.fate != Fate::Withheld)
            || failure.has_code_among(plan.retry_codes);
        let inner_gave_up = !plan.is_outer_loop && origin.is_some_and(|o| o.history().given_up);
        // A capped wait is of no use if the server will still be refusing at the deadline.
        let needed = delay.max(failure.retry_after.unwrap_or_default());

        let outcome = if !is_worth_it {
            outcome_of(failure)
        } else if wrote {
            Outcome::WriteGuard
        } else if inner_gave_up || self.attempts >= plan.policy.max_attempts() {
            Outcome::Exhausted
        } else if deadline.is_some_and(|deadline| needed >= deadline - Instant::now()) {
            Outcome::Deadline
        } else {
            self.write_history(failure);
            return Some(Retry { attempt: self.attempts, delay });
        };
        if let Some(origin) = origin {
            origin.history().given_up |= is_worth_it && self.attempts > 1;
        }
        self.end(plan, failure, outcome);
        None
    }

    /// Ends the call between attempts, with an error of the library's own.
    pub(super) fn withheld(self, plan: &Plan<'_>, failure: &Failure) {
        self.end(plan, failure, outcome_of(failure));
    }

    /// Adds what the error reveals to what the ledger saw, for outer calls too, and says whether
    /// the attempt holds a write.
    fn note_effects(&mut self, plan: &Plan<'_>, failure: &Failure, mut effects: Effects) -> bool {
        if plan.idempotent == Some(false) && failure.fate.had_no_effect() {
            ledger::retract(Effects::WRITE);
            effects = effects.minus(Effects::WRITE);
        }
        let is_vouched = plan.idempotent == Some(true);
        let reveals_write = failure.from_write && !is_vouched;
        let is_in_doubt = failure.from_write || failure.fate == Fate::Unknown;
        if reveals_write {
            ledger::record(Effects::WRITE);
        } else if is_in_doubt {
            ledger::record(Effects::REPEATABLE);
        }
        if let Some(origin) = &failure.origin {
            origin.history().from_write = reveals_write;
        }
        self.maybe_processed |= is_in_doubt || effects != Effects::NONE;
        reveals_write || effects.has_write()
    }

    fn end(self, plan: &Plan<'_>, failure: &Failure, outcome: Outcome) {
        self.write_history(failure);
        events::giving_up(plan.name, self.attempts, outcome, failure);
        metrics::call_ended(plan.name, outcome, self.attempts, self.started);
    }

    fn write_history(self, failure: &Failure) {
        if let Some(origin) = &failure.origin {
            let mut history = origin.history();
            history.maybe_processed |= self.maybe_processed;
            // A call that only passes an error on keeps the count of the inner call that made it.
            if self.attempts != 1 {
                history.attempts = self.attempts;
            }
        }
    }
}

/// The outcome of a call that ends with a failure that is never retried.
fn outcome_of(failure: &Failure) -> Outcome {
    match failure.kind {
        Some(ErrorKind::DeadlineExceeded) => Outcome::Deadline,
        Some(ErrorKind::Cancelled) => Outcome::Cancelled,
        Some(ErrorKind::CircuitOpen) => Outcome::CircuitOpen,
        Some(ErrorKind::RateLimited) if failure.fate == Fate::Withheld => Outcome::NoSlot,
        _ => Outcome::Permanent,
    }
}

impl Retry {
    pub(super) fn announce(&self, plan: &Plan<'_>, failure: &Failure) {
        events::retrying(plan.name, self.attempt, self.delay, failure);
    }
}

/// The effects with which an attempt starts: under `idempotent = false`, it is a write in itself.
#[inline]
pub(super) fn begin_attempt(idempotent: Option<bool>) -> Effects {
    if idempotent != Some(false) {
        return Effects::NONE;
    }
    ledger::record(Effects::WRITE);
    Effects::WRITE
}

/// Polls a body, vouching for its writes if it is marked `idempotent = true`.
#[inline]
pub(super) fn poll_body<T>(idempotent: Option<bool>, poll: impl FnOnce() -> T) -> T {
    if idempotent == Some(true) { ledger::vouch(poll) } else { poll() }
}
