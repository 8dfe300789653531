//! Which caller of a `Coalescer` runs the work.
//!
//! The work may borrow, so it cannot be spawned, and it moves only while its caller is polled. If
//! that caller sits in a paused stream, another must take the lead, or all would wait for ever.
//!
//! The old runner may hold a lock that the new one needs, so it goes on when it is polled again:
//! whoever was polled last has the lead. Only a write fixes the lead, so that it is sent once.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::call::SharedRun;
use crate::sync::lock;

/// How long a runner may ignore a wake-up, and how often waiting callers look.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lead {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    runner: Option<Arc<Runner>>,
    is_finished: bool,
}

/// The waker of one caller's work, which shows whether that caller answers it.
#[derive(Default)]
struct Runner(Mutex<Pulse>);

#[derive(Default)]
struct Pulse {
    /// The caller's own waker. `None` during a poll.
    waker: Option<Waker>,
    is_woken: bool,
    /// When a waiting caller first saw `is_woken`.
    late_since: Option<Instant>,
}

/// The right to poll the work. Dropping it passes the lead on.
pub(super) struct Baton<'a> {
    lead: &'a Lead,
    run: &'a SharedRun,
    runner: Arc<Runner>,
}

impl Lead {
    /// Follows `run` until this caller has the lead, or gives `None` once the work is finished.
    pub(super) async fn take<'a>(&'a self, run: &'a SharedRun) -> Option<Baton<'a>> {
        let follower = run.follow();
        loop {
            let changed = self.changed.notified();
            {
                let mut state = lock(&self.state);
                if state.is_finished {
                    return None;
                }
                if state.runner.as_ref().is_none_or(|it| it.is_paused() && !run.holds_write()) {
                    let runner = state.runner.insert(Arc::default()).clone();
                    return Some(Baton { lead: self, run, runner });
                }
            }
            follower.make_way();
            _ = timeout(GRACE, changed).await;
        }
    }
}

impl Baton<'_> {
    /// Runs `work` to its end, or gives `None` if another caller has finished or sent a write.
    pub(super) async fn drive<F: Future>(&self, mut work: Pin<&mut F>) -> Option<F::Output> {
        let waker = Waker::from(self.runner.clone());
        poll_fn(|cx| {
            let mut state = lock(&self.lead.state);
            if !self.leads(&state) {
                if state.is_finished || self.run.holds_write() {
                    return Poll::Ready(None);
                }
                // That poll may be sending a write, so look again after it.
                if state.runner.as_ref().is_some_and(|other| lock(&other.0).waker.is_none()) {
                    drop(state);
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                state.runner = Some(self.runner.clone());
            }
            *lock(&self.runner.0) = Pulse::default();
            drop(state);

            let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_pending() {
                self.runner.park(cx.waker());
            }
            polled.map(Some)
        })
        .await
    }

    /// Tells the waiting callers that the result is there.
    pub(super) fn finish(self) {
        lock(&self.lead.state).is_finished = true;
        self.lead.changed.notify_waiters();
    }

    fn leads(&self, state: &State) -> bool {
        state.runner.as_ref().is_some_and(|runner| Arc::ptr_eq(runner, &self.runner))
    }
}

impl Drop for Baton<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.lead.state);
        if self.leads(&state) {
            self.run.abandon();
            state.runner = None;
            drop(state);
            self.lead.changed.notify_one();
        }
    }
}

impl Runner {
    fn park(&self, waker: &Waker) {
        let mut pulse = lock(&self.0);
        pulse.waker = Some(waker.clone());
        if pulse.is_woken {
            drop(pulse);
            waker.wake_by_ref();
        }
    }

    fn is_paused(&self) -> bool {
        let mut pulse = lock(&self.0);
        pulse.is_woken
            && pulse.waker.is_some()
            && pulse.late_since.get_or_insert_with(Instant::now).elapsed() >= GRACE
    }
}

impl Wake for Runner {
    fn wake(self: Arc<Self>) {
        let mut pulse = lock(&self.0);
        pulse.is_woken = true;
        let waker = pulse.waker.clone();
        drop(pulse);
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
