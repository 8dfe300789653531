//! What the requests and calls inside one attempt have done.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::clock::Clock;
use super::mark::Counts;
use super::scope::Scopes;
use crate::decide::Effects;
use crate::error::{Failure, KsefApiError};
use crate::limiter::Limiter;
use crate::plan::Role;
use crate::sync::lock;
use crate::telemetry::Outcome;

/// An attempt's entries. Kept in an `Arc`, since a request may be polled or dropped after its
/// attempt has ended.
#[derive(Default)]
pub(crate) struct Record(Mutex<Entries>);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct Entries {
    pub(crate) counts: Counts,
    pub(super) clock: Clock,
    /// The records of the shared runs that the attempt waits for, if it has a timeout.
    pub(super) followed: Vec<Arc<Record>>,
    /// In a shared run's record, the limiter for which it last had to wait.
    pub(super) queued_for: Option<Limiter>,
    /// The host and port of the first request, if the call has a limiter.
    pub(crate) first_host: Option<(Box<str>, Option<u16>)>,
    /// A request's failure was handed to the body.
    pub(super) has_failed_request: bool,
    /// Why the body must not run again for that failure.
    pub(crate) gave_up: Option<Outcome>,
    /// The last request that was retried in place and gave up, here or in an inner call.
    pub(crate) spent: Option<Spent>,
    /// Something inside ended with a 429 or a refusal, and a limiter has acted on it.
    pub(super) has_blocked: bool,
    /// Something inside ended with a failure that this call's breaker must not count again.
    pub(crate) is_counted: bool,
    /// The attempt ran out of time.
    pub(crate) is_timed_out: bool,
    /// The error of a write, found by dropping the user's error; see `find_hidden_write`.
    pub(super) hidden_write: Option<KsefApiError>,
}

/// What is kept of a request that gave up. Behind the middleware or the layer the body makes an
/// error of its own from the response, and only the status shows that it is the same failure.
#[derive(Clone, Copy)]
pub(crate) struct Spent {
    pub(crate) attempts: u32,
    pub(crate) status: Option<u16>,
}

impl Record {
    /// When an attempt that `started` then times out. Waiting for a shared run is no hang for as
    /// long as that run waits in the library or sends requests.
    pub(super) fn timeout(&self, started: Instant, allowed: Duration) -> Instant {
        let entries = self.lock();
        let own = entries.clock.zero(started) + entries.allowance(allowed);
        let followed = entries.followed.clone();
        drop(entries);
        let of_runs = followed.iter().filter_map(|run| {
            let run = run.lock();
            Some(run.clock.moved_at()? + run.allowance(allowed))
        });
        of_runs.fold(own, Instant::max)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Entries> {
        lock(&self.0)
    }
}

impl Entries {
    /// Whether running the body again would repeat other work. `own_running` leaves out the request
    /// that asks. An inner call that is waiting counts as running.
    pub(crate) fn shows_progress(&self, own_running: u32) -> bool {
        let Counts { worked, writes, running, .. } = self.counts;
        worked > 0 || writes > 0 || running > own_running || self.clock.has_waiters()
    }

    /// From the second request on, a request's own timer must fire first, so that it can be retried
    /// in place. The doubled timeout only catches a request that is no longer polled.
    fn allowance(&self, timeout: Duration) -> Duration {
        timeout * (1 + u32::from(self.counts.sends > 1 && self.counts.in_flight > 0))
    }

    /// The spent request, if running the body again for `failure` would send that request again.
    pub(super) fn spent_behind(&self, failure: &Failure) -> Option<Spent> {
        let may_be_it = |spent: &Spent| failure.status.is_none() || failure.status == spent.status;
        self.spent.filter(|spent| self.gave_up.is_some() || may_be_it(spent))
    }

    pub(super) fn effects(&self) -> Effects {
        Effects {
            holds_write: self.counts.writes > 0,
            maybe_processed: self.counts.maybe_processed > 0,
            worked: self.counts.worked,
            gave_up: self.gave_up,
        }
    }
}

impl Scopes<'_> {
    /// Tells the innermost attempt that its body is getting a request's failure. An annotated
    /// function that has made progress must not start over for it, whatever becomes of the error.
    pub(crate) fn note_failed_request(&self) {
        for scope in self.all() {
            let record = scope.record();
            let mut entries = record.lock();
            entries.has_failed_request = true;
            if scope.plan.role.is_annotated() && entries.shows_progress(0) {
                entries.gave_up.get_or_insert(Outcome::Exhausted);
            }
            // A shared run never settles, so tell its caller too. Any other attempt passes the
            // failure on when it ends.
            if scope.plan.role != Role::SharedRun {
                break;
            }
        }
    }

    /// Keeps an annotated function from retrying a request that an inner call has spent.
    pub(super) fn note_spent(&self, spent: Spent) {
        if let Some(call) = self.all().next().filter(|scope| scope.plan.role.is_annotated()) {
            call.record().lock().spent = Some(spent);
        }
    }

    /// Tells the shared runs around a waiter which limiter holds them back.
    pub(super) fn note_queueing(&self, limiter: &Limiter) {
        for run in self.all().filter(|scope| scope.plan.role == Role::SharedRun) {
            run.record().lock().queued_for = Some(limiter.clone());
        }
    }

    /// Keeps a failure that a limiter has acted on from blocking another.
    pub(crate) fn note_blocked(&self) {
        for scope in self.all().filter(|scope| scope.gates().is_some()) {
            scope.record().lock().has_blocked = true;
        }
    }

    /// Keeps the breakers that `has_counted` a failure from counting it again.
    pub(crate) fn note_counted(&self, mut has_counted: impl FnMut(usize) -> bool) {
        for scope in self.all() {
            if scope.breakers().any(|breaker| has_counted(breaker.id())) {
                scope.record().lock().is_counted = true;
            }
        }
    }
}
