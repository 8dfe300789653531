//! Work that several callers wait for, and whose effects all of them hold.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::frame;
use super::ledger::Ledger;
use super::mark::Mark;
use super::slots;
use super::tries::Tries;
use crate::breaker::Breaker;
use crate::decide::{self, Counts};
use crate::error::Report;
use crate::limiter::Permit;
use crate::plan::{Kind, Plan};
use crate::policy::RetryPolicy;

static PLAN: Plan = Plan::new(Kind::SharedRun, "coalescer", RetryPolicy::ONCE);

#[derive(Default)]
pub(crate) struct SharedRun {
    ledger: Arc<Ledger>,
    /// A runner is inside a call with `idempotent = false`.
    is_declared_write: AtomicBool,
}

/// A caller that waits for another's run. When it is dropped, with or without the result, its
/// attempts take over what the run has done so far.
pub(crate) struct Follower<'a> {
    run: &'a Arc<Ledger>,
    mark: Mark,
}

impl SharedRun {
    pub(crate) fn follow(&self) -> Follower<'_> {
        let mark = Mark::new(Counts { running: 1, ..Counts::default() });
        mark.ledgers().for_each(|attempt| attempt.follow(&self.ledger));
        Follower { run: &self.ledger, mark }
    }

    /// Runs the work, whose requests the runner's attempts see as their own.
    pub(crate) async fn run<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        if frame::with(|frames| frames.all().any(|it| it.plan.idempotent == Some(false))) {
            self.is_declared_write.store(true, Relaxed);
        }
        let (mut tries, mut work) =
            (Some(Tries::sharing(self.ledger.clone()).into()), pin!(work()));
        poll_fn(|cx| frame::enter(&PLAN, &mut tries, None, || work.as_mut().poll(cx))).await
    }

    pub(crate) fn holds_write(&self) -> bool {
        self.is_declared_write.load(Relaxed) || self.ledger.read().counts.writes > 0
    }

    /// The runner has stopped. If it has written, whoever takes over must not.
    pub(crate) fn abandon(&self) {
        if self.holds_write() {
            self.ledger.seal();
        }
    }

    /// Tells a caller's attempts how the run has ended. Each breaker counts its failure once.
    pub(crate) fn share(&self, has_failed: bool) {
        let mut own = Report::default();
        frame::with(|frames| {
            let controls = frames.all().filter_map(|it| it.controls);
            own.add_breakers(controls.flat_map(|it| it.passes.breakers()).map(Breaker::id));
        });
        let report = Report { veto: None, ..self.ledger.note(&own, false) };
        frame::send_up(if has_failed { report } else { decide::heard_at_the_end(&report) });
    }
}

impl Follower<'_> {
    /// Frees its call's unused slot, if the run has had to wait for one.
    pub(crate) fn make_way(&self) {
        self.run.queued_for().iter().filter_map(slots::take_over).for_each(Permit::give_back);
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.mark.set(self.run.read().counts.at_rest(), None);
        self.mark.ledgers().for_each(|attempt| attempt.unfollow(self.run));
    }
}
