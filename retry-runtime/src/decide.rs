//! Every rule of retrying. All of it is pure: time and randomness come in as arguments.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::error::{Delivery, ErrorKind, Failure, Report};
use crate::outcome::Outcome;
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;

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
    /// How often a request was retried in place.
    pub(crate) retries: u32,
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

    /// Whether a request is on the wire or something waits inside the library.
    pub(crate) fn is_busy(&self) -> bool {
        self.in_flight > 0 || self.waiting > 0
    }

    /// What has been done, without what is going on.
    pub(crate) fn at_rest(self) -> Self {
        Self { running: 0, in_flight: 0, waiting: 0, ..self }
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
        each!(reached writes maybe_processed worked running in_flight waiting sends retries);
    }
}

/// Where a call or a request stands after a failure.
pub(crate) struct Situation {
    /// The attempts so far, this one included.
    pub(crate) attempts: u32,
    /// What [`wait`] gave.
    pub(crate) wait: Duration,
    /// What [`bar_to_rerun`] gave.
    pub(crate) bar: Option<Outcome>,
    pub(crate) obstacles: Obstacles,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Obstacles {
    /// Until the deadline.
    pub(crate) time_left: Option<Duration>,
    pub(crate) is_own_deadline: bool,
    pub(crate) breaker_open_for: Option<Duration>,
    pub(crate) has_no_slot: bool,
}

/// Whether a failed attempt is followed by another, or why not.
pub(crate) fn after_attempt(
    plan: &Plan,
    failure: &Failure,
    situation: &Situation,
) -> Result<(), Outcome> {
    let is_last = situation.attempts >= plan.policy.max_attempts();
    match situation.bar {
        _ if !is_worth_a_retry(plan, failure) => Err(outcome_of(failure)),
        None | Some(Outcome::PartlyDone) if is_last => Err(Outcome::Exhausted),
        bar => bar.or_else(|| obstacle(failure, situation)).map_or(Ok(()), Err),
    }
}

/// Whether a failed request is sent again in place, or why nobody may try it again. `Err(None)`
/// leaves that to a call, which cannot see this request's own limiters, breakers and deadline.
pub(crate) fn after_sending(
    retrier: &Retrier,
    resend: Resend,
    plan: &Plan,
    failure: &Failure,
    situation: &Situation,
) -> Result<(), Option<Outcome>> {
    match retrier {
        Retrier::Call(_) if situation.attempts >= plan.policy.max_attempts() => Err(None),
        Retrier::Call(_) => Err(obstacle(failure, situation)
            .filter(|&it| it != Outcome::Deadline || situation.obstacles.is_own_deadline)),
        Retrier::Nobody => Err(Some(Outcome::Exhausted)),
        Retrier::Adapter | Retrier::Request(_) => {
            after_attempt(plan, failure, situation)?;
            if resend.has_copy && !resend.is_redeem {
                Ok(())
            } else {
                Err(Some(Outcome::Exhausted))
            }
        }
    }
}

fn obstacle(failure: &Failure, &Situation { wait, obstacles, .. }: &Situation) -> Option<Outcome> {
    // A capped wait is of no use if the server will still be refusing at the deadline.
    let needed = wait.max(failure.retry_after.unwrap_or_default());
    if obstacles.time_left.is_some_and(|left| needed >= left) {
        Some(Outcome::Deadline)
    } else if obstacles.breaker_open_for > Some(wait) {
        Some(Outcome::CircuitOpen)
    } else {
        obstacles.has_no_slot.then_some(Outcome::NoSlot)
    }
}

/// Why what happened inside an attempt must not happen again, whatever the attempt failed with.
pub(crate) fn bar_to_rerun(plan: &Plan, counts: &Counts, report: &Report) -> Option<Outcome> {
    let is_partly_done = counts.worked >= 2 && !plan.starts_over && !plan.resumes;
    let write = (counts.writes > 0).then_some(Outcome::WriteGuard);
    write.or(veto(plan, report)).or(is_partly_done.then_some(Outcome::PartlyDone))
}

/// Retries never multiply: only an outer loop runs again what was given up on, and not even that if
/// it has retried the request in place.
pub(crate) fn veto(plan: &Plan, report: &Report) -> Option<Outcome> {
    let given_up = (report.has_given_up && !plan.starts_over).then_some(Outcome::Exhausted);
    report.veto.map(|veto| veto.outcome).or(given_up)
}

/// Whether a loop that ends on a failure worth a retry has given up. It has after a retry, and if
/// its breaker or limiter would refuse an outer call's retry as well.
pub(crate) fn gives_up(attempts: u32, outcome: Outcome) -> bool {
    attempts > 1 || matches!(outcome, Outcome::CircuitOpen | Outcome::NoSlot)
}

/// What the attempts beyond that of `plan` hear of a report at once. They hear the rest only if that
/// attempt is the last, so nothing of what an outer loop retries or rides out.
pub(crate) fn heard_beyond(plan: &Plan, mut report: Report) -> Report {
    if plan.kind == Kind::Check || (plan.starts_over && report.veto.is_none()) {
        (report.has_given_up, report.veto) = (false, None);
    }
    // A shared run has no end of its own at which to pass it on.
    if plan.kind != Kind::SharedRun {
        (report.request, report.budget) = (None, None);
    }
    report.one_further_out()
}

/// What is left to say of a last attempt whose failures have been dealt with.
pub(crate) fn heard_at_the_end(&Report { has_given_up, veto, .. }: &Report) -> Report {
    Report { has_given_up, veto, ..Report::default() }.one_further_out()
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

/// Whether a failure says that the token has to be renewed. After a redirect, or from a later
/// middleware, a 401 may be another server's.
pub(crate) fn rejects_token(status: Option<u16>, delivery: Delivery, was_redirected: bool) -> bool {
    status == Some(401) && delivery == Delivery::Refused && !was_redirected
}

/// Whether the service is down, or `None` if this failure says nothing of the service.
pub(crate) fn shows_outage(failure: &Failure, counts: &Counts) -> Option<bool> {
    use ErrorKind::{Auth, Business, Cancelled, DeadlineExceeded, Firewall, InvalidResponse};
    match (failure.kind, failure.status) {
        _ if failure.delivery == Delivery::HeldBack => None,
        // A 407 comes from a proxy on this side, and a cancellation from the caller.
        (_, Some(407)) | (Some(Cancelled), _) => None,
        _ if failure.is_rate_limited() => Some(false),
        (_, Some(400..=499)) => Some(false),
        (Some(DeadlineExceeded), _) => Some(true),
        _ if failure.transient => Some(true),
        (Some(Auth | Business | Firewall | InvalidResponse), _) | (_, Some(_)) => Some(false),
        // A local error, such as a missing file. The service is up if an earlier request worked.
        _ => (counts.worked > 0).then_some(false),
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
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct Resend {
    pub(crate) has_copy: bool,
    /// It is KSeF's token redeem, which works once for each login, and it may have worked.
    pub(crate) is_redeem: bool,
    /// Its response goes to the body whatever the status, or it has been retried in place before.
    pub(crate) stays_in_place: bool,
    /// It is a write that may have a key, which a new run of the body would make anew.
    pub(crate) keeps_its_key: bool,
}

/// Who tries a failed request again. The number counts enclosing attempts, from the innermost.
#[derive(Debug, PartialEq)]
pub(crate) enum Retrier {
    /// The request itself, under its adapter's timing, since no call encloses it.
    Adapter,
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
        let is_in_place =
            has_progress || resend.keeps_its_key || (resend.stays_in_place && resend.has_copy);
        let would_retry = plan.kind == Kind::Call
            && plan.policy.max_attempts() > 1
            && is_worth_a_retry(plan, failure)
            && !holds_this_write;
        match (would_retry, is_in_place) {
            (true, true) if !resend.is_redeem => return Retrier::Request(depth),
            (true, _) => return Retrier::Call(depth),
            // The polling loop will check again.
            (false, false) if plan.kind == Kind::Check && failure.transient => break,
            (false, _) => {}
        }
    }
    Retrier::Nobody
}
