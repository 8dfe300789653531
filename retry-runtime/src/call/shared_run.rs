//! Work that several callers wait for, and whose effects all of them hold.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};

use super::mark::{Counts, Mark};
use super::memory::{Lazy, Memory};
use super::record::Record;
use super::scope;
use crate::plan::{Plan, Role};
use crate::policy::RetryPolicy;
use crate::sync::lock;

static PLAN: Plan = Plan::new(Role::SharedRun, "coalescer", RetryPolicy::ONCE);

#[derive(Default)]
pub(crate) struct SharedRun {
    record: Arc<Record>,
    /// The ids of the breakers that have counted the run's failure, so that each counts it once.
    breakers: Mutex<Vec<usize>>,
}

/// A caller that waits for another's run. When it is dropped, with or without the result, its
/// attempts take over what the run has done so far.
pub(crate) struct Follower<'a> {
    run: &'a SharedRun,
    mark: Mark,
}

impl SharedRun {
    pub(crate) fn follow(&self) -> Follower<'_> {
        Follower { run: self, mark: Mark::new(Counts { running: 1, ..Counts::default() }) }
    }

    /// Runs the work, whose requests the runner's attempts see as their own.
    pub(crate) async fn run<F: Future>(&self, work: impl FnOnce() -> F) -> F::Output {
        let (mut memory, mut work) = (Lazy::<Memory>::default(), pin!(work()));
        memory.get_or_insert_default().record = Some(self.record.clone());
        poll_fn(|cx| scope::enter(&PLAN, &mut memory, None, || work.as_mut().poll(cx))).await
    }

    pub(crate) fn holds_write(&self) -> bool {
        self.record.lock().counts.writes > 0
    }

    /// Tells a caller's attempts that the run has failed.
    pub(crate) fn share_failure(&self) {
        scope::with(|scopes| {
            if self.record.lock().has_failed_request {
                scopes.note_failed_request();
            }
            let mut breakers = lock(&self.breakers);
            let earlier = breakers.len();
            scopes.note_counted(|breaker| {
                if !breakers.contains(&breaker) {
                    breakers.push(breaker);
                }
                breakers[..earlier].contains(&breaker)
            });
        });
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let counts = self.run.record.lock().counts;
        self.mark.set(counts);
    }
}
