//! The state of one retry loop, a call's or a request's. A plain success never makes it.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

use super::frame;
use super::ledger::{Inside, Ledger};
use super::mark::{Mark, admit_write};
use crate::decide::Counts;
use crate::error::{Delivery, Failure, KsefApiError, Report};
use crate::telemetry::{Name, events};

/// A retry that is about to happen, as `on_retry` sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retry {
    /// The number of the attempt that failed, counted from 1.
    pub attempt: u32,
    /// The wait before the next one.
    pub delay: Duration,
}

#[derive(Default)]
pub(crate) struct Tries {
    /// The running attempt's, made when a request or an inner call first needs it.
    pub(super) ledger: Option<Arc<Ledger>>,
    /// What the loop is to the calls around it: a wait, or under `idempotent = false` a write.
    mark: Mark,
    failed: u32,
    /// In the attempts that have failed.
    retries_in_place: u32,
    maybe_processed: bool,
    /// What the loop ends with if its next attempt is ruled out.
    last_error: Option<KsefApiError>,
    /// Kept while the task gives way.
    pub(super) refusal: Option<KsefApiError>,
    wait: Option<Pin<Box<Sleep>>>,
}

impl Tries {
    pub(super) fn sharing(ledger: Arc<Ledger>) -> Self {
        Self { ledger: Some(ledger), ..Self::default() }
    }

    pub(super) fn inside(&self) -> Inside {
        self.ledger.as_deref().map(Ledger::read).unwrap_or_default()
    }

    /// How many attempts have failed.
    pub(crate) fn failed(&self) -> u32 {
        self.failed
    }

    /// How many attempts have failed, and how often their requests were retried in place.
    pub(super) fn failed_or_retried(&self) -> u32 {
        self.failed.saturating_add(self.retries_in_place)
    }

    pub(crate) fn last_error(&self) -> Option<KsefApiError> {
        self.last_error.clone()
    }

    /// Ready once the wait before the next attempt is over, if there is one.
    #[inline]
    pub(crate) fn poll_wait(tries: &mut Option<Box<Self>>, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(tries) = tries
            && let Some(wait) = &mut tries.wait
        {
            ready!(tries.mark.poll_wait(wait.as_mut(), cx));
            (tries.wait, tries.mark) = (None, Mark::default());
        }
        Poll::Ready(())
    }

    #[cold]
    pub(super) fn declare_write(&mut self) -> Result<(), KsefApiError> {
        let is_new = self.mark.counts().writes == 0;
        self.mark.set(Counts::in_doubt(true), None);
        self.mark.join();
        if is_new { admit_write(true) } else { Ok(()) }
    }

    /// Counts a failed attempt, and gives what happened in it. This is where the report that the
    /// error carries meets those in the ledger.
    pub(crate) fn close(&mut self, failure: &Failure) -> Inside {
        let mut inside = self.ledger.take().map(|ledger| ledger.read()).unwrap_or_default();
        if let Some(origin) = &failure.origin {
            // The ledger's may come from another failure in this attempt.
            inside.report.has_blocked = false;
            inside.report.add(&origin.history().report);
        }
        if failure.delivery.had_no_effect() {
            self.mark.set(Counts::default(), None);
        }
        inside.counts.replace(Counts::default(), mem::take(&mut self.mark).counts().at_rest());
        self.failed = self.failed.saturating_add(1);
        self.retries_in_place = self.retries_in_place.saturating_add(inside.counts.retries);
        self.maybe_processed |= inside.counts.maybe_processed > 0
            || failure.from_write
            || failure.delivery == Delivery::Unknown;
        inside
    }

    /// Makes the next attempt begin with the wait of `retry`.
    pub(crate) fn wait(&mut self, name: Name, failure: &Failure, retry: Retry, keeps_error: bool) {
        events::retrying(name, retry.attempt, retry.delay, failure);
        self.last_error = keeps_error.then(|| failure.to_error()).flatten();
        self.wait = Some(Box::pin(sleep(retry.delay)));
    }

    /// Writes the loop's history and the report into the error.
    pub(crate) fn stamp(&self, failure: &Failure, report: &Report) {
        let Some(origin) = &failure.origin else { return };
        let mut history = origin.history();
        history.maybe_processed |= self.maybe_processed;
        history.report = report.clone().portable();
        match report.request {
            Some((status, sendings @ 2..)) if status == failure.status => {
                history.attempts = sendings;
            }
            // A call that only passes an error on keeps the count of the inner call that made it.
            _ if self.failed == 1 => {}
            _ => history.attempts = self.failed,
        }
    }

    /// Ends the loop with this failure.
    pub(crate) fn finish(&self, failure: &Failure, report: Report) {
        self.stamp(failure, &report);
        frame::send_up(report);
    }
}
