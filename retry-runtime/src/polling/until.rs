use std::future::poll_fn;
use std::pin::pin;

use tokio::time::{Instant, sleep};

use super::{PollPolicy, check, schedule};
use crate::call::{Inside, Mark, frame};
use crate::decide;
use crate::error::{Cause, Classify, Delivery, ErrorKind, Failure, KsefApiError};
use crate::outcome::Outcome;
use crate::progress::Progress;
use crate::telemetry::events;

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
        let failure = {
            let (ending, Inside { counts, report, .. }) = check::run(deadline, check()).await;
            maybe_processed |= counts.maybe_processed > 0;
            match ending {
                Err(_) => break Some(Failure::of(ErrorKind::Timeout, Delivery::Unknown)),
                Ok(Ok(Progress::Done(value))) => {
                    frame::send_up(decide::heard_at_the_end(&report));
                    return Ok(value);
                }
                Ok(Ok(Progress::Pending)) => None,
                Ok(Err(error)) => {
                    let failure = error.classify();
                    maybe_processed |= failure.delivery == Delivery::Unknown;
                    if !schedule::rides_out(&failure, &counts) {
                        frame::send_up(report.one_further_out());
                        write_history(&failure, checks, maybe_processed);
                        return Err(error);
                    }
                    Some(failure)
                }
            }
        };
        let retry_after = failure.as_ref().and_then(Failure::requested_wait);
        let (time_left, random) = (deadline - Instant::now(), rand::random());
        let Some(wait) =
            schedule::wait_after_check(&policy.backoff, checks, retry_after, time_left, random)
        else {
            break failure;
        };
        if let Some(failure) = failure {
            events::retrying(name, checks, wait, &failure);
        }
        let (mut wait, mut mark) = (pin!(sleep(wait)), Mark::default());
        poll_fn(|cx| mark.poll_wait(wait.as_mut(), cx)).await;
    };
    let error = still_pending(last_failure.as_ref());
    let failure = error.classify();
    write_history(&failure, checks, maybe_processed);
    events::giving_up(name, checks, Outcome::Deadline, &failure);
    Err(error.into())
}

fn write_history(failure: &Failure, checks: u32, maybe_processed: bool) {
    let Some(mut history) = failure.origin.as_ref().map(Cause::history) else { return };
    history.maybe_processed |= maybe_processed;
    // After a single check, keep the attempt count of the call inside that check.
    if checks > 1 {
        history.attempts = checks;
    }
}

fn still_pending(last_failure: Option<&Failure>) -> KsefApiError {
    let Some(failure) = last_failure else {
        return KsefApiError::new(
            ErrorKind::StillPending,
            Delivery::Unrelated,
            "the operation has not finished yet",
        );
    };
    let last = failure.origin.as_ref().map(Cause::facts);
    let cause = failure.kind.map_or("a transient error", ErrorKind::describe);
    let message = match last.map(|last| &last.message).filter(|message| !message.is_empty()) {
        Some(message) => format!("the last check failed: {cause}: {message}"),
        None => format!("the last check failed: {cause}"),
    };
    let delivery =
        if failure.delivery == Delivery::Unknown { Delivery::Unknown } else { Delivery::Unrelated };
    let mut error = KsefApiError::new(ErrorKind::StillPending, delivery, message);
    let facts = error.facts_mut();
    facts.retry_after = failure.retry_after;
    if let Some(last) = last {
        (facts.request_id, facts.details) = (last.request_id.clone(), last.details.clone());
        facts.unprinted = last.unprinted.clone();
    }
    error
}
