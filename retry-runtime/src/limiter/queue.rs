//! Who may start when: the line of waiters in front of the slots.
//!
//! Only the first in line watches for a slot, and wakes the second as it leaves.

use std::collections::BTreeMap;
use std::mem;
use std::task::Waker;
use std::time::Duration;

use tokio::time::Instant;

use super::leases::Leases;
use super::slots::Slots;
use super::store::LeaseId;

/// How late the first in line may be before the others pass it. Without this, a future that is no
/// longer polled, as in a paused `buffered` stream, would stall them all.
const GRACE: Duration = Duration::from_secs(1);
/// Polling a long line takes time in itself, which must not look like a pause.
const GRACE_PER_WAITER: Duration = Duration::from_micros(5);
/// A store answers within this, or is given up on.
const STORE_TIME: Duration = Duration::from_millis(500);

/// A budget for `reckon`, which takes one step for each waiter. Each join, leave and block adds
/// this many steps, so that many blocks on a long line do not take quadratic time.
const STEPS_PER_MOVE: usize = 4;
const STEPS_PER_BLOCK: usize = 256;

pub(super) type Ticket = u64;

/// How long a waiter will wait.
#[derive(Clone, Copy)]
pub(crate) enum WaitLimit {
    /// No limit. For `Limiter::acquire`, which cannot fail.
    None,
    /// Refuse the waiter if a limit is 0, or if its turn would not come before the deadline.
    Deadline(Option<Instant>),
}

/// Where a waiter joins the line. A newcomer has neither claim, and joins at the back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    /// It has had its turn in another limiter's line, so it takes a slot that is free now. If it
    /// did not, two long lines would pass their waiters to and fro, and serve none.
    pub(crate) comes_from_a_line: bool,
    /// It has had a slot here and given it back, so it stays before those that came later.
    pub(crate) has_stepped_aside: bool,
}

/// The parts of the line, front to back. A ticket's top two bits say which it is for.
#[derive(Clone, Copy)]
enum Section {
    TakingAFreeSlot,
    SteppedAside,
    Back,
}

/// A waiter's turn cannot come in time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    /// `None` if a limit is 0.
    pub(crate) retry_after: Option<Duration>,
}

pub(super) enum Turn {
    Now,
    /// Not before `soonest`; look again at `check` or when woken.
    Later {
        soonest: Instant,
        check: Instant,
    },
    /// A limit is 0, or the store has yet to answer.
    WhenWoken,
    Refused(Refusal),
}

struct Waiter {
    waker: Waker,
    limit: WaitLimit,
}

/// A task that notices when the first in line is late, since no waiter may be due for an hour.
#[derive(Default)]
pub(super) struct Watchdog {
    pub(super) waker: Option<Waker>,
    pub(super) wakes_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) slots: Slots,
    /// Only with a store.
    pub(super) leases: Option<Box<Leases>>,
    pub(super) watchdog: Option<Box<Watchdog>>,
    blocked_until: Option<Instant>,
    waiters: BTreeMap<Ticket, Waiter>,
    /// Waiters that were turned away and have yet to hear of it.
    refused: BTreeMap<Ticket, Refusal>,
    tickets_given: [Ticket; 3],
    /// When the first in line should next be polled.
    first_due: Option<Instant>,
    steps_allowed: usize,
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
    #[inline]
    pub(super) fn is_open(&mut self, now: Instant) -> bool {
        self.waiters.is_empty()
            && self.leases.is_none()
            && !self.is_blocked(now)
            && self.slots.has_room(now)
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn would_refuse(&mut self, limit: WaitLimit, now: Instant) -> bool {
        self.advance(now);
        limit.refusal(self.turn(self.waiters.len(), now), now).is_some()
    }

    pub(super) fn join(
        &mut self,
        limit: WaitLimit,
        entry: Entry,
        now: Instant,
    ) -> Result<Ticket, Refusal> {
        self.advance(now);
        let next_in = |section| (section as Ticket) << 62 | self.tickets_given[section as usize];
        let turn_in = |section| self.turn(self.ahead_of(next_in(section), self.waiters.len()), now);
        let section = if entry.comes_from_a_line && turn_in(Section::TakingAFreeSlot) == Some(now) {
            Section::TakingAFreeSlot
        } else if entry.has_stepped_aside {
            Section::SteppedAside
        } else {
            Section::Back
        };
        if let Some(refusal) = limit.refusal(turn_in(section), now) {
            return Err(refusal);
        }
        let ticket = next_in(section);
        self.tickets_given[section as usize] += 1;
        self.steps_allowed = self.steps_allowed.saturating_add(STEPS_PER_MOVE);
        self.waiters.insert(ticket, Waiter { waker: Waker::noop().clone(), limit });
        Ok(ticket)
    }

    pub(super) fn check(
        &mut self,
        ticket: Ticket,
        waker: &Waker,
        limit: WaitLimit,
        now: Instant,
    ) -> Turn {
        if let Some(&refusal) = self.refused.get(&ticket) {
            return Turn::Refused(refusal);
        }
        if self.first() == Some(ticket) {
            self.first_due = None;
        }
        self.advance(now);
        // A waiter that was passed over gets its place back.
        self.waiters
            .entry(ticket)
            .and_modify(|waiter| waiter.waker.clone_from(waker))
            .or_insert_with(|| Waiter { waker: waker.clone(), limit });

        if self.first() != Some(ticket) {
            let turn = self.turn(self.ahead_of(ticket, self.waiters.len() - 1), now);
            return turn.map_or(Turn::WhenWoken, |soonest| Turn::Later {
                soonest,
                check: soonest + GRACE,
            });
        }
        let opening = self.turn(0, now);
        let leases = self.leases.as_deref();
        let (turn, due) = match (limit.refusal(opening, now), opening) {
            (Some(refusal), _) => (Turn::Refused(refusal), None),
            (None, None) => (Turn::WhenWoken, None),
            (None, Some(soonest)) if soonest > now => {
                let ask_again = leases.and_then(|leases| leases.ask_again_at(now));
                let check = ask_again.map_or(soonest, |at| at.min(soonest));
                (Turn::Later { soonest, check }, Some(check))
            }
            _ if leases.is_none_or(|it| it.granted() > 0) => (Turn::Now, None),
            _ => (Turn::WhenWoken, Some(now + STORE_TIME)),
        };
        self.expect_first(due);
        turn
    }

    pub(super) fn leave(&mut self, ticket: Ticket, now: Instant) {
        let was_first = self.first() == Some(ticket);
        self.waiters.remove(&ticket);
        self.refused.remove(&ticket);
        self.steps_allowed = self.steps_allowed.saturating_add(STEPS_PER_MOVE);
        if was_first {
            self.first_due = None;
            self.wake_first(now);
        }
    }

    pub(super) fn block(&mut self, until: Instant, now: Instant) {
        if self.blocked_until < Some(until) {
            self.blocked_until = Some(until);
            self.reckon_if_affordable(now);
        }
    }

    pub(super) fn is_blocked(&self, now: Instant) -> bool {
        self.blocked_until > Some(now)
    }

    /// Whether the store should be asked for one more slot, which then counts as asked for.
    pub(super) fn begin_asking(&mut self, now: Instant) -> bool {
        let Some(leases) = self.leases.as_deref().filter(|leases| leases.may_ask(now)) else {
            return false;
        };
        let covered = leases.covered();
        let is_needed = covered < self.waiters.len() && self.turn(covered, now) == Some(now);
        if let Some(leases) = self.leases.as_deref_mut().filter(|_| is_needed) {
            leases.ask();
        }
        is_needed
    }

    /// Takes the store's answer: zero grants the lease, and anything else is the time to wait.
    pub(super) fn answer(&mut self, lease: LeaseId, wait: Duration, now: Instant) {
        if let Some(leases) = &mut self.leases {
            leases.answer(lease, wait, now);
        }
        if wait.is_zero() { self.wake_first(now) } else { self.reckon_if_affordable(now) }
    }

    /// A granted lease that no waiter can use now.
    pub(super) fn spare_lease(&mut self, now: Instant) -> Option<LeaseId> {
        let last = self.leases.as_ref()?.granted().checked_sub(1)?;
        let is_spare = last >= self.waiters.len() || self.turn(last, now) != Some(now);
        self.leases.as_mut().filter(|_| is_spare)?.take()
    }

    /// After a change of quota, under which the store may answer differently.
    pub(super) fn quota_changed(&mut self, now: Instant) {
        if let Some(leases) = &mut self.leases {
            leases.release_hold();
        }
        self.reckon(now);
    }

    pub(super) fn wake_first(&mut self, now: Instant) {
        if let Some(first) = self.waiters.values().next() {
            first.waker.wake_by_ref();
        }
        // With nobody in line, this lets the watchdog end.
        self.expect_first(Some(self.first_due.map_or(now, |due| due.min(now))));
    }

    /// When the first in line will count as no longer polled.
    pub(super) fn first_is_late_at(&self) -> Option<Instant> {
        let waiters = u32::try_from(self.waiters.len()).unwrap_or(u32::MAX);
        // Rounded down to whole seconds, so that a line of usual length gets exactly `GRACE`.
        let extra = Duration::from_secs((GRACE_PER_WAITER * waiters).as_secs());
        Some(self.first_due? + GRACE + extra)
    }

    /// Forgets what no window holds any more, and passes over waiters that are no longer polled.
    pub(super) fn advance(&mut self, now: Instant) {
        self.slots.advance(now);
        if self.first_is_late_at().is_some_and(|late| late <= now) {
            // A paused stream may hold many waiters. So empty the line and wake them all: those
            // that are still polled get their places back in `check`.
            self.first_due = None;
            for waiter in mem::take(&mut self.waiters).into_values() {
                waiter.waker.wake();
            }
        }
    }

    /// Whether forgetting this queue would lose nothing.
    pub(super) fn is_blank(&mut self, now: Instant) -> bool {
        self.slots.advance(now);
        self.slots.is_empty() && !self.is_blocked(now)
    }

    fn expect_first(&mut self, due: Option<Instant>) {
        self.first_due = due;
        if let (Some(late), Some(watchdog)) = (self.first_is_late_at(), &mut self.watchdog)
            && watchdog.wakes_at.is_none_or(|at| late < at)
            && let Some(waker) = watchdog.waker.take()
        {
            waker.wake();
        }
    }

    /// Runs `reckon` if the budget of steps allows. If not, a waiter that cannot be served in time
    /// is refused when it comes first, or cut off by its deadline.
    fn reckon_if_affordable(&mut self, now: Instant) {
        self.steps_allowed = self.steps_allowed.saturating_add(STEPS_PER_BLOCK);
        match self.steps_allowed.checked_sub(self.waiters.len()) {
            Some(left) => {
                self.steps_allowed = left;
                self.reckon(now);
            }
            None => self.wake_first(now),
        }
    }

    /// Turns away the waiters whose turn can no longer come in time.
    fn reckon(&mut self, now: Instant) {
        self.slots.advance(now);
        let (first, mut waiters) = (self.first(), mem::take(&mut self.waiters));
        let (is_shut, mut ahead) = (self.turn(0, now).is_none(), 0);
        waiters.retain(|&ticket, waiter| {
            let can_be_late = is_shut || matches!(waiter.limit, WaitLimit::Deadline(Some(_)));
            let refusal = can_be_late.then(|| waiter.limit.refusal(self.turn(ahead, now), now));
            let Some(refusal) = refusal.flatten() else {
                ahead += 1;
                return true;
            };
            self.refused.insert(ticket, refusal);
            waiter.waker.wake_by_ref();
            false
        });
        self.waiters = waiters;
        if self.first() != first {
            self.first_due = None;
        }
        self.wake_first(now);
    }

    fn first(&self) -> Option<Ticket> {
        self.waiters.keys().next().copied()
    }

    /// How many waiters stand before `ticket`, up to `most`. Some of the tickets in between may
    /// have left, so this can only overstate.
    fn ahead_of(&self, ticket: Ticket, most: usize) -> usize {
        let between = self.first().map_or(0, |first| ticket.saturating_sub(first));
        usize::try_from(between).map_or(most, |between| between.min(most))
    }

    fn turn(&self, ahead: usize, now: Instant) -> Option<Instant> {
        let held_until = self.leases.as_ref().and_then(|leases| leases.held_until(ahead, now));
        let from = self.blocked_until.max(held_until).map_or(now, |until| until.max(now));
        self.slots.turn(ahead, from, now)
    }
}
