//! Work that several callers wait for, and whose effects all of them hold.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::frame;
use super::ledger::Ledger;
use super::mark::Mark;
use super::memory::{Lazy, Memory};
use super::slots;
use crate::decide::Counts;
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;
use crate::sync::lock;

static PLAN: Plan = Plan::new(Role::SharedRun, "coalescer", RetryPolicy::ONCE);

#[derive(Default)]
pub(crate) struct SharedRun {
    ledger: Arc<Ledger>,
    /// The ids of the breakers that have counted the run's failure, so that each counts it once.
    breakers: Mutex<Vec<usize>>,
    /// A runner is inside a call with `idempotent = false`.
    is_declared_write: AtomicBool,
}

/// A caller that waits for another's run. When it is dropped, with or without the result, its
/// attempts take over what the run has done so far.
pub(crate) struct Follower<'a> {
    run: &'a SharedRun,
    mark: Mark,
    /// The attempts whose timeouts go by the run's clock.
    timed: Vec<Arc<Ledger>>,
}

impl SharedRun {
    pub(crate) fn follow(&self) -> Follower<'_> {
        let timed: Vec<_> = frame::with(|frames| {
            let timed = frames.all().filter(|it| it.plan.policy.attempt_timeout().is_some());
            timed.map(frame::Frame::ledger).collect()
        });
        for attempt in &timed {
            attempt.follow(&self.ledger);
        }
        Follower { run: self, mark: Mark::new(Counts { running: 1, ..Counts::default() }), timed }
    }

    /// Runs the work, whose requests the runner's attempts see as their own.
    pub(crate) async fn run<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        if frame::with(|frames| frames.all().any(|it| it.plan.idempotent == Some(false))) {
            self.is_declared_write.store(true, Relaxed);
        }
        let (mut memory, mut work) = (Lazy::<Memory>::default(), pin!(work()));
        memory.get_or_insert_default().ledger = Some(self.ledger.clone());
        poll_fn(|cx| frame::enter(&PLAN, &mut memory, None, || work.as_mut().poll(cx))).await
    }

    pub(crate) fn holds_write(&self) -> bool {
        self.is_declared_write.load(Relaxed) || self.ledger.counts().writes > 0
    }

    /// The runner has stopped. If it has written, whoever takes over must not.
    pub(crate) fn abandon(&self) {
        if self.holds_write() {
            self.ledger.seal();
        }
    }

    /// Tells a caller's attempts what the run has given up on.
    pub(crate) fn share_ending(&self) {
        frame::with(|frames| frames.note_gave_up(None, 0, self.ledger.has_given_up()));
    }

    /// Tells a caller's attempts that the run has failed.
    pub(crate) fn share_failure(&self) {
        frame::with(|frames| {
            if self.ledger.has_failed_request() {
                frames.note_failed_request();
            }
            let mut breakers = lock(&self.breakers);
            let earlier = breakers.len();
            frames.note_counted(|breaker| {
                if !breakers.contains(&breaker) {
                    breakers.push(breaker);
                }
                breakers[..earlier].contains(&breaker)
            });
        });
    }
}

impl Follower<'_> {
    /// Frees this caller's unused slot if the run has had to wait for that limiter.
    pub(crate) fn make_way(&self) {
        slots::make_way_for(&self.run.ledger);
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        self.mark.set(Counts { running: 0, in_flight: 0, waiting: 0, ..self.run.ledger.counts() });
        for attempt in &self.timed {
            attempt.unfollow(&self.run.ledger);
        }
    }
}
