//! When a polling loop asks again. Pure: time and randomness come in as arguments.

use std::time::Duration;

use crate::decide::{Counts, outcome_of};
use crate::error::Failure;
use crate::outcome::Outcome;
use crate::policy::RetryPolicy;

/// Whether `poll_until` checks again after a failed check.
pub(super) fn rides_out(failure: &Failure, counts: &Counts) -> bool {
    let will_pass = failure.transient
        || matches!(
            outcome_of(failure),
            Outcome::CircuitOpen | Outcome::Deadline | Outcome::NoSlot
        );
    will_pass && !failure.from_write && counts.writes == 0
}

/// The interval of a polling loop once it has doubled `doublings` times, or the whole
/// `retry_after` if that is longer.
pub(super) fn interval(
    backoff: &RetryPolicy,
    doublings: u32,
    retry_after: Option<Duration>,
    random: u64,
) -> Duration {
    let wait = |asked| backoff.uncapped().wait(doublings.saturating_add(1), asked, random);
    wait(None).max(wait(Some(retry_after.unwrap_or_default())))
}

/// How often the interval of a `Watch` has doubled after one more poll.
pub(super) fn doublings_after_poll(backoff: &RetryPolicy, doublings: u32, failed: bool) -> u32 {
    let grows = interval(backoff, doublings + 1, None, 0) > interval(backoff, doublings, None, 0);
    if failed { doublings + u32::from(grows) } else { doublings.saturating_sub(1) }
}

/// The wait after check number `checks` of `poll_until`, or `None` if no further check fits.
pub(super) fn wait_after_check(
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
