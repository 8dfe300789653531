//! Every rule of retrying. All of it is pure: time and randomness come in as arguments.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::error::{Delivery, ErrorKind, Failure, Flag};
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;
use crate::telemetry::Outcome;

/// Numbers of requests, by state. An attempt's counts are the sum of the marks that it holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    /// Requests that the server may have acted on.
    pub(crate) reached: u32,
    /// Requests in `reached` that must not be repeated.
    pub(crate) writes: u32,
    /// Requests in `reached` that were writes, even repeatable ones, or got no clear answer.
    pub(crate) maybe_processed: u32,
    pub(crate) worked: u32,
    /// Requests that have begun and not ended, queueing and waits included.
    pub(crate) running: u32,
    /// Requests that are on the wire, under a timer of their own.
    pub(crate) in_flight: u32,
    /// Waits inside the library: for a retry, a slot, a token or the next check.
    pub(crate) waiting: u32,
    /// How often a request was sent, retries in place included.
    pub(crate) sends: u32,
}

impl Counts {
    /// One request whose fate is unknown.
    pub(crate) fn in_doubt(is_write: bool) -> Self {
        Self { reached: 1, writes: is_write.into(), maybe_processed: 1, ..Self::default() }
    }

    /// Whether running the body again would repeat other work. `own_running` leaves out the request
    /// that asks.
    pub(crate) fn show_progress(&self, own_running: u32) -> bool {
        self.worked > 0 || self.writes > 0 || self.running > own_running || self.waiting > 0
    }

    /// The counts as an attempt with this `idempotent` option sees them.
    pub(crate) fn under(self, idempotent: Option<bool>) -> Self {
        match idempotent {
            None => self,
            Some(true) => Self { writes: 0, ..self },
            Some(false) => Self { writes: self.reached, maybe_processed: self.reached, ..self },
        }
    }

    pub(crate) fn replace(&mut self, old: Self, new: Self) {
        macro_rules! each {
            ($($count:ident)*) => {$(self.$count = self.$count.saturating_sub(old.$count).saturating_add(new.$count);)*};
        }
        each!(reached writes maybe_processed worked running in_flight waiting sends);
    }
}

/// What the requests of one attempt did.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effects {
    /// A write may have taken effect.
    pub(crate) holds_write: bool,
    pub(crate) maybe_processed: bool,
    /// How many requests succeeded.
    pub(crate) worked: u32,
    /// Why a request failed for good, if one did. Another attempt would repeat the other requests.
    pub(crate) gave_up: Option<Outcome>,
}

/// Where a call stands after a failed attempt.
pub(crate) struct Situation {
    /// The attempts so far, this one included.
    pub(crate) attempts: u32,
    pub(crate) effects: Effects,
    /// Until the deadline.
    pub(crate) time_left: Option<Duration>,
    pub(crate) breaker_open_for: Option<Duration>,
    pub(crate) has_no_slot: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Decision {
    Wait(Duration),
    Stop(Outcome),
}

/// Whether a failed attempt is followed by another. `wait` is what [`wait`] gave.
pub(crate) fn after_attempt(
    plan: &Plan,
    failure: &Failure,
    wait: Duration,
    situation: &Situation,
) -> Decision {
    let Situation { attempts, effects, time_left, breaker_open_for, has_no_slot } = *situation;
    let inner_gave_up = !plan.starts_over && failure.has(Flag::GivenUp);
    // A capped wait is of no use if the server will still be refusing at the deadline.
    let needed = wait.max(failure.retry_after.unwrap_or_default());

    Decision::Stop(if !is_worth_a_retry(plan, failure) {
        outcome_of(failure)
    } else if effects.holds_write {
        Outcome::WriteGuard
    } else if let Some(outcome) = effects.gave_up {
        outcome
    } else if inner_gave_up || attempts >= plan.policy.max_attempts() {
        Outcome::Exhausted
    } else if !plan.starts_over && !plan.resumes && effects.worked >= 2 {
        Outcome::PartlyDone
    } else if time_left.is_some_and(|left| needed >= left) {
        Outcome::Deadline
    } else if breaker_open_for > Some(wait) {
        Outcome::CircuitOpen
    } else if has_no_slot {
        Outcome::NoSlot
    } else {
        return Decision::Wait(wait);
    })
}

pub(crate) fn is_worth_a_retry(plan: &Plan, failure: &Failure) -> bool {
    (failure.transient && failure.delivery != Delivery::HeldBack)
        || failure.has_code_among(&plan.retry_codes)
}

/// The outcome of a call that ends with a failure that is never retried.
pub(crate) fn outcome_of(failure: &Failure) -> Outcome {
    match failure.kind {
        Some(ErrorKind::DeadlineExceeded) => Outcome::Deadline,
        Some(ErrorKind::Cancelled) if failure.from_write => Outcome::WriteGuard,
        Some(ErrorKind::Cancelled) => Outcome::Cancelled,
        Some(ErrorKind::CircuitOpen) => Outcome::CircuitOpen,
        Some(ErrorKind::RateLimited) if failure.delivery == Delivery::HeldBack => Outcome::NoSlot,
        _ => Outcome::Permanent,
    }
}

/// Whether this call has given up on the failure, so that an outer attribute must not retry it.
pub(crate) fn is_given_up(plan: &Plan, failure: &Failure, attempts: u32, outcome: Outcome) -> bool {
    is_worth_a_retry(plan, failure)
        && (attempts > 1 || matches!(outcome, Outcome::CircuitOpen | Outcome::NoSlot))
}

/// The wait after attempt number `attempts`. With a limiter, `max_retry_after_ms` does not apply.
pub(crate) fn wait(
    policy: &RetryPolicy,
    is_paced: bool,
    attempts: u32,
    failure: &Failure,
    random: u64,
) -> Duration {
    let policy = if is_paced { policy.uncapped() } else { *policy };
    policy.wait(attempts, failure.retry_after, random)
}

/// For how long a failure blocks the innermost limiter of whoever met it, given their `wait`. A 429
/// blocks one limiter only, so none further out if it `has_blocked` one.
pub(crate) fn block(failure: &Failure, wait: Duration, has_blocked: bool) -> Option<Duration> {
    (failure.is_rate_limited() && !has_blocked).then(|| failure.retry_after.unwrap_or(wait))
}

/// Whether an answer says that the token has to be renewed, and the request sent once more. After a
/// redirect it is another server's answer, and a second 401 in a row is final.
pub(crate) fn rejects_token(status: Option<u16>, was_redirected: bool, has_renewed: bool) -> bool {
    status == Some(401) && !was_redirected && !has_renewed
}

/// Whether the service is down, or `None` if this failure says nothing of the service.
pub(crate) fn shows_outage(failure: &Failure, effects: Effects) -> Option<bool> {
    use ErrorKind::{Auth, Business, Cancelled, DeadlineExceeded, Firewall, InvalidResponse};
    match (failure.kind, failure.status) {
        _ if failure.delivery == Delivery::HeldBack || failure.has(Flag::IsCounted) => None,
        // A 407 comes from a proxy on this side, and a cancellation from the caller.
        (_, Some(407)) | (Some(Cancelled), _) => None,
        _ if failure.is_rate_limited() => Some(false),
        (_, Some(400..=499)) => Some(false),
        (Some(DeadlineExceeded), _) => Some(true),
        _ if failure.transient => Some(true),
        (Some(Auth | Business | Firewall | InvalidResponse), _) | (_, Some(_)) => Some(false),
        // A local error, such as a missing file. The service is up if an earlier request worked.
        _ => (effects.worked > 0).then_some(false),
    }
}

/// An attempt around a failed request.
pub(crate) struct Enclosing<'a> {
    pub(crate) plan: &'a Plan,
    /// The attempt counts this request as a write that may have taken effect.
    pub(crate) holds_this_write: bool,
    /// Another of its requests has worked or is running, or it holds a write.
    pub(crate) has_progress: bool,
}

/// What limits the ways in which a failed request can be tried again.
#[derive(Clone, Copy)]
pub(crate) struct Resend {
    pub(crate) has_copy: bool,
    /// It is KSeF's token redeem, which works once for each login.
    pub(crate) is_redeem: bool,
    /// Its response goes to the body whatever the status, or it has been retried in place before.
    pub(crate) stays_in_place: bool,
}

impl Resend {
    pub(crate) fn is_possible(self) -> bool {
        self.has_copy && !self.is_redeem
    }
}

/// Who tries a failed request again. The number counts enclosing attempts, from the innermost.
#[derive(Debug, PartialEq)]
pub(crate) enum Retrier {
    /// The request itself, in place, under that call's timing. Without a copy it fails for good.
    Request(usize),
    /// That call, by running its body again.
    Call(usize),
    Nobody,
}

/// Finds the innermost call that would retry a request's failure. If running its body again
/// would repeat other work, the request goes again alone.
pub(crate) fn retrier<'a>(
    failure: &Failure,
    resend: Resend,
    attempts: impl Iterator<Item = Enclosing<'a>>,
) -> Retrier {
    for (depth, Enclosing { plan, holds_this_write, has_progress }) in attempts.enumerate() {
        let is_in_place = has_progress || (resend.stays_in_place && resend.has_copy);
        let would_retry = plan.role.is_call()
            && plan.policy.max_attempts() > 1
            && is_worth_a_retry(plan, failure)
            && !holds_this_write;
        match (would_retry, is_in_place) {
            (true, true) if !resend.is_redeem => return Retrier::Request(depth),
            (true, _) => return Retrier::Call(depth),
            // The polling loop will check again.
            (false, false) if plan.role == Role::Check && failure.transient => break,
            (false, _) => {}
        }
    }
    Retrier::Nobody
}

/// Whether `poll_until` checks again after a failed check.
pub(crate) fn rides_out(failure: &Failure, effects: Effects) -> bool {
    let will_pass = failure.transient
        || matches!(
            outcome_of(failure),
            Outcome::CircuitOpen | Outcome::Deadline | Outcome::NoSlot
        );
    will_pass && !failure.from_write && !effects.holds_write
}

/// The interval of a polling loop once it has doubled `doublings` times, or the whole
/// `retry_after` if that is longer.
pub(crate) fn interval(
    backoff: &RetryPolicy,
    doublings: u32,
    retry_after: Option<Duration>,
    random: u64,
) -> Duration {
    let wait = |asked| backoff.uncapped().wait(doublings.saturating_add(1), asked, random);
    wait(None).max(wait(Some(retry_after.unwrap_or_default())))
}

/// How often the interval of a `Watch` has doubled after one more poll.
pub(crate) fn doublings_after_poll(backoff: &RetryPolicy, doublings: u32, failed: bool) -> u32 {
    let grows = interval(backoff, doublings + 1, None, 0) > interval(backoff, doublings, None, 0);
    if failed { doublings + u32::from(grows) } else { doublings.saturating_sub(1) }
}

/// The wait after check number `checks` of `poll_until`, or `None` if no further check fits.
pub(crate) fn wait_after_check(
    backoff: &RetryPolicy,
    checks: u32,
    retry_after: Option<Duration>,
    time_left: Duration,
    random: u64,
) -> Option<Duration> {
    let first = interval(backoff, 0, None, 0);
    let shortest = first.max(retry_after.unwrap_or_default());
    // The last interval is cut short, so that a check with time to finish comes near the end.
    let latest = time_left.saturating_sub(first).max(shortest);
    (shortest < time_left).then(|| interval(backoff, checks - 1, retry_after, random).min(latest))
}
