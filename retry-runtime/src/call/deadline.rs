//! Hands a call's deadline down to the calls inside it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;

use tokio::time::{Instant, timeout_at};

use super::ledger::{self, Effects};

thread_local!(static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) });

/// The deadline of the attempt that is being polled.
#[inline]
pub(super) fn inherited() -> Option<Instant> {
    DEADLINE.get()
}

/// `own`, or the inherited deadline if that comes first.
#[inline]
pub(crate) fn within_inherited(own: Instant) -> Instant {
    inherited().map_or(own, |outer| outer.min(own))
}

/// Runs `poll` with `deadline` for inner calls to inherit.
#[inline]
pub(super) fn hand_down<T>(deadline: Option<Instant>, poll: impl FnOnce() -> T) -> T {
    struct Restore(Option<Instant>);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            DEADLINE.set(self.0);
        }
    }

    let _even_on_panic = Restore(DEADLINE.replace(deadline));
    poll()
}

/// Runs `work` with no deadline to inherit.
pub(crate) async fn unbounded<F: Future>(work: F) -> F::Output {
    let mut work = pin!(work);
    poll_fn(|cx| hand_down(None, || work.as_mut().poll(cx))).await
}

/// Runs one round of a polling loop. Gives `None` if the deadline cuts it off.
pub(crate) async fn run_until<F: Future>(
    deadline: Instant,
    check: F,
) -> Option<(F::Output, Effects)> {
    let (mut check, mut sum) = (pin!(check), Effects::NONE);
    let watched = poll_fn(|cx| {
        hand_down(Some(deadline), || ledger::tally(&mut sum, || check.as_mut().poll(cx)))
    });
    timeout_at(deadline, watched).await.ok().map(|(output, tally)| (output, tally.effects()))
}
