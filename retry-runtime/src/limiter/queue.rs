//! Who may start when: the line of waiters in front of the slots.
//!
//! Only the first in line watches for a slot, and wakes the second as it leaves.

use std::collections::BTreeMap;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::slots::Slots;

/// How long the first in line may leave a free slot untaken before the others pass it. Without
/// this, a future that is no longer polled, as in a paused `buffered` stream, would stall them all.
const GRACE: Duration = Duration::from_secs(1);

const HOLD_IS_FRESH_FOR: Duration = Duration::from_secs(5);

pub(super) type Ticket = u64;

/// How long a waiter will wait.
#[derive(Clone, Copy)]
pub(crate) enum WaitLimit {
    /// A call by hand, which has no way to fail.
    None,
    /// As long as its turn can come, before the deadline if there is one.
    Deadline(Option<Instant>),
}

/// A waiter's turn cannot come in time.
#[derive(Clone, Copy)]
pub(crate) struct Refusal {
    /// `None` if a limit is 0.
    pub(crate) retry_after: Option<Duration>,
}

pub(super) enum Turn {
    Now,
    /// Not before `soonest`; look again at `check` or when woken. `None` while a limit is 0.
    Later(Option<Later>),
    Refused(Refusal),
}

pub(super) struct Later {
    pub(super) soonest: Instant,
    pub(super) check: Instant,
}

/// Word from the shared store that other processes hold the slots.
#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    /// They may give one back, so the store is asked again from time to time.
    stale_at: Instant,
}

struct Waiter {
    waker: Waker,
    wait_limit: WaitLimit,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) slots: Slots,
    blocked_until: Option<Instant>,
    hold: Option<Hold>,
    waiters: BTreeMap<Ticket, Waiter>,
    /// Waiters that were turned away and have yet to hear of it.
    refused: BTreeMap<Ticket, Refusal>,
    next_ticket: Ticket,
    /// Since when the first in line has been seen to leave a free slot untaken.
    idle_since: Option<Instant>,
}

impl WaitLimit {
    fn refusal(self, turn: Option<Instant>, now: Instant) -> Option<Refusal> {
        let too_late = match (self, turn) {
            (Self::None, _) | (Self::Deadline(None), Some(_)) => false,
            (Self::Deadline(_), None) => true,
            (Self::Deadline(Some(deadline)), Some(turn)) => turn > now && turn >= deadline,
        };
        too_late.then(|| Refusal { retry_after: turn.map(|turn| turn - now) })
    }
}

impl Queue {
    /// Whether a newcomer can start without joining the line.
    pub(super) fn is_open(&mut self, now: Instant) -> bool {
        self.slots.advance(now);
        self.waiters.is_empty() && self.turn(0, now) == Some(now)
    }

    pub(super) fn refusal_of_newcomer(
        &mut self,
        wait_limit: WaitLimit,
        now: Instant,
    ) -> Option<Refusal> {
        self.slots.advance(now);
        wait_limit.refusal(self.turn(self.waiters.len(), now), now)
    }

    pub(super) fn join(
        &mut self,
        waker: &Waker,
        wait_limit: WaitLimit,
        now: Instant,
    ) -> Result<Ticket, Refusal> {
        if let Some(refusal) = self.refusal_of_newcomer(wait_limit, now) {
            return Err(refusal);
        }
        self.next_ticket += 1;
        let waker = waker.clone();
        self.waiters.insert(self.next_ticket, Waiter { waker, wait_limit });
        Ok(self.next_ticket)
    }

    pub(super) fn check(
        &mut self,
        ticket: Ticket,
        waker: &Waker,
        wait_limit: WaitLimit,
        now: Instant,
    ) -> Turn {
        if let Some(&refusal) = self.refused.get(&ticket) {
            return Turn::Refused(refusal);
        }
        self.slots.advance(now);
        // A waiter that was passed over gets its place back.
        self.waiters
            .entry(ticket)
            .and_modify(|waiter| waiter.waker.clone_from(waker))
            .or_insert_with(|| Waiter { waker: waker.clone(), wait_limit });

        let opening = self.turn(0, now);
        let is_open = opening == Some(now);
        if is_open && self.first() != Some(ticket) {
            self.pass_over_idle(ticket, now);
        }
        let first = self.first().unwrap_or(ticket);
        if first != ticket {
            // Some of the tickets in between may have left, so this can only overstate.
            let ahead = usize::try_from(ticket - first).unwrap_or(usize::MAX);
            let turn = self.turn(ahead.min(self.waiters.len() - 1), now);
            return Turn::Later(turn.map(|soonest| {
                let check = if is_open { now } else { soonest } + GRACE;
                Later { soonest, check }
            }));
        }
        self.idle_since = None;
        match wait_limit.refusal(opening, now) {
            Some(refusal) => Turn::Refused(refusal),
            None if is_open => Turn::Now,
            None => Turn::Later(opening.map(|at| {
                let stale_at = self.fresh_hold(now).map(|hold| hold.stale_at);
                Later { soonest: at, check: stale_at.map_or(at, |stale_at| stale_at.min(at)) }
            })),
        }
    }

    pub(super) fn leave(&mut self, ticket: Ticket) {
        let was_first = self.first() == Some(ticket);
        self.waiters.remove(&ticket);
        self.refused.remove(&ticket);
        if was_first {
            self.wake_first();
        }
    }

    pub(super) fn block(&mut self, until: Instant, now: Instant) {
        if self.blocked_until < Some(until) {
            self.blocked_until = Some(until);
            self.reckon(now);
        }
    }

    pub(super) fn hold(&mut self, wait: Duration, now: Instant) {
        self.hold = Some(Hold { until: now + wait, stale_at: now + wait.min(HOLD_IS_FRESH_FOR) });
        self.reckon(now);
    }

    /// After a change of quota, under which the store may answer differently.
    pub(super) fn release_hold(&mut self, now: Instant) {
        self.hold = None;
        self.reckon(now);
    }

    pub(super) fn wake_first(&mut self) {
        self.idle_since = None;
        if let Some(first) = self.waiters.values().next() {
            first.waker.wake_by_ref();
        }
    }

    pub(super) fn is_blocked(&self, now: Instant) -> bool {
        self.blocked_until > Some(now)
    }

    /// Whether forgetting this queue would lose nothing.
    pub(super) fn is_blank(&mut self, now: Instant) -> bool {
        self.slots.advance(now);
        self.slots.is_empty() && !self.is_blocked(now)
    }

    /// Turns away the waiters whose turn can no longer come in time.
    fn reckon(&mut self, now: Instant) {
        self.slots.advance(now);
        let mut waiters = std::mem::take(&mut self.waiters);
        let mut ahead = 0;
        waiters.retain(|&ticket, waiter| {
            let Some(refusal) = waiter.wait_limit.refusal(self.turn(ahead, now), now) else {
                ahead += 1;
                return true;
            };
            self.refused.insert(ticket, refusal);
            waiter.waker.wake_by_ref();
            false
        });
        self.waiters = waiters;
        self.wake_first();
    }

    /// Passes all who are ahead of `ticket`, since a paused stream holds many. Any that are
    /// still being polled get their places back.
    fn pass_over_idle(&mut self, ticket: Ticket, now: Instant) {
        if *self.idle_since.get_or_insert(now) + GRACE <= now {
            let behind = self.waiters.split_off(&ticket);
            for passed in std::mem::replace(&mut self.waiters, behind).into_values() {
                passed.waker.wake();
            }
        }
    }

    fn fresh_hold(&self, now: Instant) -> Option<Hold> {
        self.hold.filter(|hold| now < hold.stale_at)
    }

    fn first(&self) -> Option<Ticket> {
        self.waiters.keys().next().copied()
    }

    fn turn(&self, ahead: usize, now: Instant) -> Option<Instant> {
        let held_until = self.fresh_hold(now).map(|hold| hold.until);
        let from = self.blocked_until.max(held_until).map_or(now, |until| until.max(now));
        self.slots.turn(ahead, from, now)
    }
}
