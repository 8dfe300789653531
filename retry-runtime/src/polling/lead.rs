//! Which caller of a `Coalescer` runs the work.
//!
//! The work may borrow, so it cannot be spawned, and it moves only while its caller is polled. If
//! that caller sits in a paused stream, another must take the lead, or all would wait for ever.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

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
    /// The number of the latest turn.
    turn: u64,
    runner: Option<Runner>,
    is_finished: bool,
}

#[derive(Default)]
struct Runner {
    /// `None` during a poll.
    waker: Option<Waker>,
    is_woken: bool,
    /// When a waiting caller first saw `is_woken`.
    late_since: Option<Instant>,
}

/// The right to poll the work. Dropping it passes the lead on.
pub(super) struct Turn<'a> {
    lead: &'a Arc<Lead>,
    number: u64,
}

impl Lead {
    /// Waits for the lead, or gives `None` once the work is finished. A runner that is no longer
    /// polled is replaced only if its work `can_be_repeated`.
    pub(super) async fn take(
        self: &Arc<Self>,
        can_be_repeated: impl Fn() -> bool,
    ) -> Option<Turn<'_>> {
        loop {
            let changed = self.changed.notified();
            {
                let mut state = lock(&self.state);
                if state.is_finished {
                    return None;
                }
                if state.runner.as_mut().is_none_or(|it| it.is_paused() && can_be_repeated()) {
                    state.runner = Some(Runner::default());
                    state.turn += 1;
                    return Some(Turn { lead: self, number: state.turn });
                }
            }
            _ = timeout(GRACE, changed).await;
        }
    }
}

impl Runner {
    fn is_paused(&mut self) -> bool {
        self.is_woken
            && self.waker.is_some()
            && self.late_since.get_or_insert_with(Instant::now).elapsed() >= GRACE
    }
}

impl Turn<'_> {
    /// Runs `work` to its end, or gives `None` if another caller has taken the lead.
    pub(super) async fn drive<F: Future>(&self, mut work: Pin<&mut F>) -> Option<F::Output> {
        let waker = Waker::from(self.lead.clone());
        poll_fn(|cx| {
            if self.with_runner(|runner| *runner = Runner::default()).is_none() {
                return Poll::Ready(None);
            }
            let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_pending() {
                let was_woken = self.with_runner(|runner| {
                    runner.waker = Some(cx.waker().clone());
                    runner.is_woken
                });
                if was_woken == Some(true) {
                    cx.waker().wake_by_ref();
                }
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

    fn with_runner<T>(&self, f: impl FnOnce(&mut Runner) -> T) -> Option<T> {
        let mut state = lock(&self.lead.state);
        let is_mine = state.turn == self.number;
        state.runner.as_mut().filter(|_| is_mine).map(f)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.lead.state);
        if state.turn == self.number {
            let runner = state.runner.take();
            drop((state, runner));
            self.lead.changed.notify_one();
        }
    }
}

impl Wake for Lead {
    fn wake(self: Arc<Self>) {
        let waker = lock(&self.state).runner.as_mut().and_then(|runner| {
            runner.is_woken = true;
            runner.waker.clone()
        });
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
