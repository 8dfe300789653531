//! The write guard: what the requests of an attempt may have done on the server.
//!
//! A request adds to a thread-local counter before it is sent, and takes that back if it turns out
//! to have had no effect. An attempt sums the counter's change across its own polls. So it sees
//! the requests of inner calls, even dropped ones, and none of a call that merely shares its task.
//! The counter's value means nothing, so there is nothing to clean up.

use std::cell::Cell;
use std::task::Poll;

thread_local! {
    static LEDGER: Cell<Effects> = const { Cell::new(Effects::NONE) };
    static PACING: Cell<u32> = const { Cell::new(0) };
}

/// Two wrapping counts in one word, so that reading both takes one instruction.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Effects(u64);

impl Effects {
    pub(crate) const NONE: Self = Self(0);
    /// A write that may have taken effect. It forbids a retry.
    pub(crate) const WRITE: Self = Self(1);
    /// A request that may have taken effect, but is safe to repeat.
    pub(crate) const REPEATABLE: Self = Self(1 << 32);

    pub(crate) fn has_write(self) -> bool {
        self.writes() != 0
    }

    #[expect(clippy::cast_possible_truncation, reason = "to read the low half")]
    fn writes(self) -> i32 {
        self.0 as i32
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }

    #[inline]
    pub(super) fn minus(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

/// Tells every attempt that is being polled of a request.
#[inline]
pub(crate) fn record(effects: Effects) {
    LEDGER.set(LEDGER.get().plus(effects));
}

/// Takes back a `record`.
#[inline]
pub(crate) fn retract(effects: Effects) {
    LEDGER.set(LEDGER.get().minus(effects));
}

/// The effects of an attempt that has just ended, not yet read, since a success has no use for them.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Tally(Effects);

impl Tally {
    /// Must be called in the poll in which the attempt ended.
    #[inline]
    pub(crate) fn effects(self) -> Effects {
        LEDGER.get().minus(self.0)
    }
}

/// Polls an attempt, keeping in `sum` what its earlier polls recorded.
#[inline]
pub(crate) fn tally<T>(sum: &mut Effects, poll: impl FnOnce() -> Poll<T>) -> Poll<(T, Tally)> {
    let tally = Tally(LEDGER.get().minus(*sum));
    let Poll::Ready(output) = poll() else {
        *sum = tally.effects();
        return Poll::Pending;
    };
    Poll::Ready((output, tally))
}

/// Runs `poll`, and makes the writes that it records count as repeatable.
pub(super) fn vouch<T>(poll: impl FnOnce() -> T) -> T {
    let start = LEDGER.get();
    let polled = poll();
    let writes = i64::from(LEDGER.get().minus(start).writes()).cast_unsigned();
    record(Effects(Effects::REPEATABLE.minus(Effects::WRITE).0.wrapping_mul(writes)));
    polled
}

/// Tells outer calls that what this poll gives them is a limiter's doing: a wait in its line, or
/// a rate-limit error that it has already acted on.
pub(super) fn note_pacing() {
    PACING.set(PACING.get().wrapping_add(1));
}

/// Changes with each `note_pacing`.
#[inline]
pub(super) fn pacing() -> u32 {
    PACING.get()
}
