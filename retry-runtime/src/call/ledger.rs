//! What the requests and calls inside one attempt have done.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

use super::clock::Clock;
use super::frame::Frames;
use crate::decide::{Counts, Effects};
use crate::error::Failure;
use crate::limiter::Limiter;
use crate::plan::Role;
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
    clock: Clock,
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

    pub(crate) fn counts(&self) -> Counts {
        self.lock().counts
    }

    pub(super) fn recount(&self, old: Counts, new: Counts, has_timeout: bool) {
        let mut entries = self.lock();
        entries.counts.replace(old, new);
        // A long run of requests is not a hang, so from the second on each gets the whole timeout.
        let begins_or_ends = new.sends != old.sends || new.in_flight != old.in_flight;
        if has_timeout && begins_or_ends && entries.counts.sends > 1 {
            entries.clock.restart(Instant::now());
        }
    }

    pub(super) fn stop_clock(&self, until: Instant, is_new_waiter: bool) {
        let clock = &mut self.lock().clock;
        if is_new_waiter {
            clock.add_waiter();
        }
        clock.stop_until(until, Instant::now());
    }

    pub(super) fn remove_waiter(&self) {
        self.lock().clock.remove_waiter(Instant::now());
    }

    pub(super) fn follow(&self, run: &Arc<Self>) {
        self.lock().followed.push(run.clone());
    }

    pub(super) fn unfollow(&self, run: &Arc<Self>) {
        let (has_moved, mut entries) = (run.lock().clock.moved_at().is_some(), self.lock());
        if let Some(at) = entries.followed.iter().position(|it| Arc::ptr_eq(it, run)) {
            entries.followed.swap_remove(at);
        }
        if has_moved {
            entries.clock.restart(Instant::now());
        }
    }

    pub(super) fn note_timeout(&self) {
        let mut entries = self.lock();
        entries.is_timed_out = true;
        // Time that ran out in the library's own queue is no sign of an outage.
        entries.is_counted |= entries.clock.has_waiters() && entries.counts.in_flight == 0;
    }

    pub(super) fn is_timed_out(&self) -> bool {
        self.lock().is_timed_out
    }

    pub(crate) fn note_ruled_out(&self, outcome: Outcome) {
        self.lock().gave_up = Some(outcome);
    }

    pub(crate) fn note_gave_up(&self, outcome: Outcome, spent: Option<Spent>) {
        let mut entries = self.lock();
        entries.gave_up.get_or_insert(outcome);
        entries.spent = spent;
    }

    pub(crate) fn forget_spent(&self) {
        self.lock().spent = None;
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

    pub(crate) fn shows_progress(&self, own_running: u32) -> bool {
        self.lock().shows_progress(own_running)
    }

    pub(super) fn spent_behind(&self, failure: &Failure) -> Option<Spent> {
        self.lock().spent_behind(failure)
    }

    pub(super) fn effects(&self) -> Effects {
        self.lock().effects()
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        lock(&self.0)
    }
}

impl Entries {
    fn shows_progress(&self, own_running: u32) -> bool {
        self.counts.show_progress(own_running) || self.clock.has_waiters()
    }

    /// From the second request on, a request's own timer must fire first, so that it can be retried
    /// in place. The doubled timeout only catches a request that is no longer polled.
    fn allowance(&self, timeout: Duration) -> Duration {
        timeout * (1 + u32::from(self.counts.sends > 1 && self.counts.in_flight > 0))
    }

    /// The spent request, if running the body again for `failure` would send that request again.
    fn spent_behind(&self, failure: &Failure) -> Option<Spent> {
        let may_be_it = |spent: &Spent| failure.status.is_none() || failure.status == spent.status;
        self.spent.filter(|spent| self.gave_up.is_some() || may_be_it(spent))
    }

    fn effects(&self) -> Effects {
        Effects {
            holds_write: self.counts.writes > 0,
            maybe_processed: self.counts.maybe_processed > 0,
            worked: self.counts.worked,
            gave_up: self.gave_up,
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
            if frame.plan.role.is_annotated() && entries.shows_progress(0) {
                entries.gave_up.get_or_insert(Outcome::Exhausted);
            }
            // A shared run never settles, so tell its caller too. Any other attempt passes the
            // failure on when it ends.
            if frame.plan.role != Role::SharedRun {
                break;
            }
        }
    }

    /// Keeps an annotated function from retrying a request that an inner call has spent.
    pub(super) fn note_spent(&self, spent: Spent) {
        if let Some(call) = self.all().next().filter(|frame| frame.plan.role.is_annotated()) {
            call.ledger().lock().spent = Some(spent);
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
