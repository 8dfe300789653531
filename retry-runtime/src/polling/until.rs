use tokio::time::{Instant, sleep};

use super::PollPolicy;
use crate::call::deadline::run_until;
use crate::call::ledger::Effects;
use crate::error::{ErrorKind, KsefApiError};
use crate::failure::{Classify, Failure, Fate};
use crate::progress::Progress;
use crate::telemetry::{Outcome, events};

/// Repeats a status check, at a growing interval, until it gives [`Progress::Done`].
///
/// It rides out transient errors, an inner call's `CircuitOpen` or `DeadlineExceeded` and a
/// limiter's refusal, and waits out a `Retry-After` in full.
///
/// ```
/// use retry_runtime::{KsefApiError, PollPolicy, Progress, poll_until};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let start = tokio::time::Instant::now();
/// let number = poll_until(PollPolicy::default(), || async {
///     let is_ready = start.elapsed().as_secs() >= 5;
///     Ok::<_, KsefApiError>(if is_ready { Progress::Done(42) } else { Progress::Pending })
/// });
/// assert_eq!(number.await.unwrap(), 42);
/// # }
/// ```
///
/// # Errors
///
/// The check's own error, if it is permanent or follows a write. `StillPending` once no further
/// check fits before the deadline; the operation may yet succeed, so do not submit it again.
pub async fn poll_until<F, Fut, T, E>(policy: PollPolicy, mut check: F) -> Result<T, E>
where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<Progress<T>, E>>,
    E: Classify + From<KsefApiError>,
{
    let (name, deadline) = (policy.name_or("poll_until"), policy.deadline_from_now());
    let (mut checks, mut maybe_processed) = (0_u32, false);
    let last_failure = loop {
        checks = checks.saturating_add(1);
        let failure = match run_until(deadline, check()).await {
            None => break Some(Failure::of(ErrorKind::Timeout, Fate::Unknown)),
            Some((Ok(Progress::Done(value)), _)) => return Ok(value),
            Some((Ok(Progress::Pending), effects)) => {
                maybe_processed |= effects != Effects::NONE;
                None
            }
            Some((Err(error), effects)) => {
                let failure = error.classify();
                maybe_processed |= effects != Effects::NONE || failure.fate == Fate::Unknown;
                if !may_pass(&failure) || failure.from_write || effects.has_write() {
                    if let Some(origin) = &failure.origin {
                        origin.history().maybe_processed |= maybe_processed;
                    }
                    return Err(error);
                }
                Some(failure)
            }
        };
        let retry_after = failure.as_ref().and_then(Failure::requested_wait);
        // The last interval is cut short, so that a check with time to finish comes near the end.
        let room = (deadline - Instant::now()).saturating_sub(policy.first_interval());
        if room < policy.first_interval().max(retry_after.unwrap_or_default()) {
            break failure;
        }
        let wait = policy.wait(checks - 1, retry_after).min(room);
        if let Some(failure) = failure {
            events::retrying(name, checks, wait, &failure);
        }
        sleep(wait).await;
    };
    let error = still_pending(last_failure.as_ref());
    let mut history = error.inner().history();
    history.attempts = checks;
    history.maybe_processed |= maybe_processed;
    drop(history);
    events::giving_up(name, checks, Outcome::Deadline, &error.classify());
    Err(error.into())
}

fn may_pass(failure: &Failure) -> bool {
    use ErrorKind::{CircuitOpen, DeadlineExceeded, RateLimited};
    let is_refusal = failure.kind == Some(RateLimited) && failure.fate == Fate::Withheld;
    failure.transient || is_refusal || matches!(failure.kind, Some(CircuitOpen | DeadlineExceeded))
}

fn still_pending(last_failure: Option<&Failure>) -> KsefApiError {
    let Some(failure) = last_failure else {
        return KsefApiError::new(
            ErrorKind::StillPending,
            Fate::Unstated,
            "the operation has not finished yet",
        );
    };
    let cause = failure.kind.map_or("a transient error", ErrorKind::describe);
    let fate = if failure.fate == Fate::Unknown { Fate::Unknown } else { Fate::Unstated };
    let mut error =
        KsefApiError::new(ErrorKind::StillPending, fate, format!("the last check failed: {cause}"));
    error.facts_mut().retry_after = failure.retry_after;
    error
}
