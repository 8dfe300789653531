//! What has happened inside one attempt.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;
use tokio::time::Instant;

use crate::decide::Counts;
use crate::error::{Report, Veto};
use crate::limiter::Limiter;
use crate::outcome::Outcome;
use crate::sync::lock;

/// Kept in an `Arc`, since a request may be polled or dropped after its attempt has ended.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<Entries>);

/// The sums of an attempt's marks and reports.
#[derive(Clone, Default)]
pub(crate) struct Inside {
    pub(crate) counts: Counts,
    pub(crate) report: Report,
    pub(crate) is_timed_out: bool,
}

#[derive(Default)]
struct Entries {
    inside: Inside,
    /// When its last request or wait ended, or is due to.
    busy_until: Option<Instant>,
    /// The shared runs that it waits for, whose requests and waits count as its own for a timeout.
    followed: Vec<Arc<Ledger>>,
    first_host: Option<(Box<str>, Option<u16>)>,
    /// For a shared run or a token fetch: the limiter for which it last had to wait.
    queued_for: Option<Limiter>,
    /// For a shared run: a runner was dropped after a write.
    is_sealed: bool,
}

impl Ledger {
    pub(crate) fn read(&self) -> Inside {
        lock(&self.0).inside.clone()
    }

    /// Changes one mark's share of the counts. A busy mark is `due` to end then, or else now.
    pub(super) fn recount(&self, old: Counts, new: Counts, due: Option<Instant>) {
        let entries = &mut *lock(&self.0);
        entries.inside.counts.replace(old, new);
        if old.is_busy() || new.is_busy() {
            let of_others = entries.busy_until.filter(|_| entries.inside.counts.is_busy());
            entries.busy_until = due.or_else(|| Some(Instant::now())).max(of_others);
        }
    }

    /// Adds a report, and gives the sum of the earlier ones. In an attempt that `keeps_progress`, a
    /// request's failure that reaches the body after progress is final.
    pub(crate) fn note(&self, report: &Report, keeps_progress: bool) -> Report {
        let Inside { counts, report: sum, .. } = &mut lock(&self.0).inside;
        let earlier = sum.clone();
        sum.add(report);
        if report.request.is_some() && keeps_progress && counts.show_progress(0) {
            sum.veto.get_or_insert(Veto { outcome: Outcome::Exhausted, depth: 0 });
        }
        earlier
    }

    /// A shared run may follow another in turn, and even itself.
    pub(super) fn busy_until(self: &Arc<Self>) -> Option<Instant> {
        let (mut until, mut seen) = (None, BTreeSet::new());
        let mut unread = SmallVec::from_buf([self.clone()]);
        while let Some(ledger) = unread.pop() {
            let Entries { busy_until, followed, .. } = &*lock(&ledger.0);
            until = until.max(*busy_until);
            unread.extend(followed.iter().filter(|it| seen.insert(Arc::as_ptr(it))).cloned());
        }
        until
    }

    pub(super) fn follow(&self, run: &Arc<Self>) {
        lock(&self.0).followed.push(run.clone());
    }

    pub(super) fn unfollow(&self, run: &Arc<Self>) {
        let until = run.busy_until().min(Some(Instant::now()));
        let mut entries = lock(&self.0);
        if let Some(at) = entries.followed.iter().position(|it| Arc::ptr_eq(it, run)) {
            entries.followed.swap_remove(at);
        }
        entries.busy_until = entries.busy_until.max(until);
    }

    pub(super) fn note_timeout(&self) {
        let Inside { counts, report, is_timed_out } = &mut lock(&self.0).inside;
        *is_timed_out = true;
        // Time that ran out in the library's own queue is no sign of an outage.
        report.is_no_outage |= counts.waiting > 0 && counts.in_flight == 0;
    }

    pub(super) fn is_first_host(&self, host: &str, port: Option<u16>) -> bool {
        let mut entries = lock(&self.0);
        let first = entries.first_host.get_or_insert_with(|| (host.into(), port));
        first.0.eq_ignore_ascii_case(host) && first.1 == port
    }

    pub(super) fn note_queueing(&self, limiter: &Limiter) {
        lock(&self.0).queued_for = Some(limiter.clone());
    }

    pub(super) fn queued_for(&self) -> Option<Limiter> {
        lock(&self.0).queued_for.clone()
    }

    pub(crate) fn take_queued_for(&self) -> Option<Limiter> {
        lock(&self.0).queued_for.take()
    }

    pub(super) fn seal(&self) {
        lock(&self.0).is_sealed = true;
    }

    pub(super) fn is_sealed(&self) -> bool {
        lock(&self.0).is_sealed
    }
}
