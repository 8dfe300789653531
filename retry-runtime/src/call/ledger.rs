//! What the requests and calls inside one attempt have done.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::frame::Frames;
use crate::decide::{Counts, Effects};
use crate::error::Failure;
use crate::limiter::Limiter;
use crate::plan::{Plan, Role};
use crate::sync::lock;
use crate::telemetry::Outcome;

/// An attempt's entries. Kept in an `Arc`, since a request may be polled or dropped after its
/// attempt has ended.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<Entries>);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
struct Entries {
    counts: Counts,
    /// When its last request or wait ended, or is due to.
    busy_until: Option<Instant>,
    /// A shared run's runner was dropped after a write.
    is_sealed: bool,
    /// A request or an inner call has given up.
    has_given_up: bool,
    /// For how many attempts, from this one outwards, `gave_up` holds.
    reach: usize,
    /// The ledgers of the shared runs that the attempt waits for, if it has a timeout.
    followed: Vec<Arc<Ledger>>,
    /// In a shared run's ledger, the limiter for which it last had to wait.
    queued_for: Option<Limiter>,
    /// The host and port of the first request, if the call has a limiter.
    first_host: Option<(Box<str>, Option<u16>)>,
    /// A request's failure was handed to the body.
    has_failed_request: bool,
    /// Why the body must not run again for that failure.
    gave_up: Option<Outcome>,
    /// The last request that was retried in place and gave up, here or in an inner call.
    spent: Option<Spent>,
    /// Something inside ended with a 429 or a refusal, and a limiter has acted on it.
    has_blocked: bool,
    /// Something inside ended with a failure that this call's breaker must not count again.
    is_counted: bool,
    /// The attempt ran out of time.
    is_timed_out: bool,
}

/// What is kept of a request that gave up. Behind the middleware or the layer the body makes an
/// error of its own from the response, and only the status shows that it is the same failure.
#[derive(Clone, Copy)]
pub(crate) struct Spent {
    pub(crate) attempts: u32,
    pub(crate) status: Option<u16>,
}

impl Ledger {
    /// When an attempt that `started` then times out. Waiting for a shared run is no hang for as
    /// long as that run waits in the library or sends requests.
    pub(super) fn timeout(&self, started: Instant, allowed: Duration) -> Instant {
        self.busy_until().map_or(started, |until| until.max(started)) + allowed
    }

    fn busy_until(&self) -> Option<Instant> {
        let entries = self.lock();
        let (own, followed) = (entries.busy_until, entries.followed.clone());
        drop(entries);
        followed.iter().map(|run| run.lock().busy_until).fold(own, Option::max)
    }

    pub(super) fn seal(&self) {
        self.lock().is_sealed = true;
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.lock().is_sealed
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.lock().has_given_up
    }

    /// Tells the enclosing attempts what was given up inside this one, which is not run again.
    pub(super) fn pass_on(&self) {
        let entries = self.lock();
        let (outcome, reach, has_given_up) =
            (entries.gave_up, entries.reach.saturating_sub(1), entries.has_given_up);
        drop(entries);
        super::frame::with(|frames| frames.note_gave_up(outcome, reach, has_given_up));
    }

    pub(crate) fn counts(&self) -> Counts {
        self.lock().counts
    }

    pub(super) fn recount(&self, old: Counts, new: Counts, until: Option<Instant>) {
        let mut entries = self.lock();
        entries.counts.replace(old, new);
        if until.is_some() {
            let is_busy = entries.counts.in_flight + entries.counts.waiting > 0;
            entries.busy_until = until.max(entries.busy_until.filter(|_| is_busy));
        }
    }

    pub(super) fn follow(&self, run: &Arc<Self>) {
        self.lock().followed.push(run.clone());
    }

    pub(super) fn unfollow(&self, run: &Arc<Self>) {
        let (until, mut entries) = (run.lock().busy_until, self.lock());
        if let Some(at) = entries.followed.iter().position(|it| Arc::ptr_eq(it, run)) {
            entries.followed.swap_remove(at);
        }
        entries.busy_until = entries.busy_until.max(until.min(Some(Instant::now())));
    }

    pub(super) fn note_timeout(&self) {
        let mut entries = self.lock();
        entries.is_timed_out = true;
        // Time that ran out in the library's own queue is no sign of an outage.
        entries.is_counted |= entries.counts.waiting > 0 && entries.counts.in_flight == 0;
    }

    pub(super) fn is_timed_out(&self) -> bool {
        self.lock().is_timed_out
    }

    pub(crate) fn note_spent(&self, spent: Option<Spent>) {
        self.lock().spent = spent;
    }

    pub(super) fn has_failed_request(&self) -> bool {
        self.lock().has_failed_request
    }

    /// Whether a limiter, and the call's breaker, have had the failure.
    pub(super) fn charges(&self) -> (bool, bool) {
        let entries = self.lock();
        (entries.has_blocked, entries.is_counted)
    }

    pub(super) fn note_queueing(&self, limiter: &Limiter) {
        self.lock().queued_for = Some(limiter.clone());
    }

    pub(super) fn queued_for(&self) -> Option<Limiter> {
        self.lock().queued_for.clone()
    }

    pub(super) fn is_first_host(&self, host: &str, port: Option<u16>) -> bool {
        let mut entries = self.lock();
        let first = entries.first_host.get_or_insert_with(|| (host.into(), port));
        first.0.eq_ignore_ascii_case(host) && first.1 == port
    }

    pub(crate) fn shows_progress(&self, plan: &Plan, own_running: u32) -> bool {
        let entries = self.lock();
        entries.counts.show_progress(own_running) || entries.effects(plan).gave_up.is_some()
    }

    pub(super) fn spent_behind(&self, failure: &Failure) -> Option<Spent> {
        self.lock().spent.filter(|spent| spent.status == failure.status)
    }

    pub(super) fn effects(&self, plan: &Plan) -> Effects {
        self.lock().effects(plan)
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        lock(&self.0)
    }
}

impl Entries {
    fn effects(&self, plan: &Plan) -> Effects {
        Effects {
            holds_write: self.counts.writes > 0,
            maybe_processed: self.counts.maybe_processed > 0,
            worked: self.counts.worked,
            gave_up: self
                .gave_up
                .or((self.has_given_up && !plan.starts_over).then_some(Outcome::Exhausted)),
        }
    }
}

impl Frames<'_> {
    /// Tells the innermost attempt that its body is getting a request's failure. An annotated
    /// function that has made progress must not start over for it, whatever becomes of the error.
    pub(crate) fn note_failed_request(&self) {
        for frame in self.all() {
            let ledger = frame.ledger();
            let mut entries = ledger.lock();
            entries.has_failed_request = true;
            if frame.plan.role.is_call()
                && !frame.plan.starts_over
                && entries.counts.show_progress(0)
            {
                entries.gave_up.get_or_insert(Outcome::Exhausted);
            }
            // A shared run never settles, so tell its caller too. Any other attempt passes the
            // failure on when it ends.
            if frame.plan.role != Role::SharedRun {
                break;
            }
        }
    }

    /// Keeps the innermost `reach` attempts from running again. If a request or call `has_given_up`,
    /// so does every attempt up to the next outer loop.
    pub(crate) fn note_gave_up(
        &self,
        outcome: Option<Outcome>,
        mut reach: usize,
        has_given_up: bool,
    ) {
        for frame in self.all() {
            if reach == 0 && !has_given_up {
                break;
            }
            let ledger = frame.ledger();
            let mut entries = ledger.lock();
            entries.gave_up = entries.gave_up.or(outcome.filter(|_| reach > 0));
            entries.reach = entries.reach.max(reach);
            entries.has_given_up |= has_given_up;
            if frame.plan.role == Role::Check || (frame.plan.starts_over && reach == 0) {
                break;
            }
            reach = reach.saturating_sub(1);
        }
    }

    /// Keeps a failure that a limiter has acted on from blocking another.
    pub(crate) fn note_blocked(&self) {
        for frame in self.all().filter(|frame| frame.gates().is_some()) {
            frame.ledger().lock().has_blocked = true;
        }
    }

    /// Keeps the breakers that `has_counted` a failure from counting it again.
    pub(crate) fn note_counted(&self, mut has_counted: impl FnMut(usize) -> bool) {
        for frame in self.all() {
            if frame.breakers().any(|breaker| has_counted(breaker.id())) {
                frame.ledger().lock().is_counted = true;
            }
        }
    }
}
