//! Exact sliding windows. Pure: the time comes in as an argument.
//!
//! The server counts a request on arrival, some time between sending and the answer. So a slot is
//! held from the start of its attempt until one window after the end.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::quota::{FOREVER, Quota};

/// An attempt that runs longer counts as ended then, so that no slot is held for ever.
pub(super) const LONGEST_ATTEMPT: Duration = Duration::from_secs(60);

pub(super) type SlotId = u64;

#[derive(Default)]
pub(super) struct Slots {
    pub(super) quota: Quota,
    /// For each slot from `first_id` on, the time at which it counts as ended regardless, or `None`
    /// once it has ended. The first is never `None`.
    started: VecDeque<Option<Instant>>,
    first_id: SlotId,
    /// How many entries of `started` are still running.
    running: usize,
    /// When each ended attempt ended, oldest first.
    ended: VecDeque<Instant>,
}

impl Slots {
    #[inline]
    pub(super) fn take(&mut self, now: Instant) -> SlotId {
        self.started.push_back(Some(now + LONGEST_ATTEMPT));
        self.running += 1;
        self.first_id + self.started.len() as SlotId - 1
    }

    #[inline]
    pub(super) fn end(&mut self, id: SlotId, now: Instant) {
        self.end_overdue(now);
        if self.give_back(id) {
            self.push_ended(now);
        }
    }

    /// Frees a slot that was never used. False if it already counts as ended.
    #[inline]
    pub(super) fn give_back(&mut self, id: SlotId) -> bool {
        let was_running = self.entry(id).and_then(Option::take).is_some();
        self.running -= usize::from(was_running);
        while let Some(None) = self.started.front() {
            self.started.pop_front();
            self.first_id += 1;
        }
        was_running
    }

    pub(super) fn is_running(&mut self, id: SlotId, now: Instant) -> bool {
        self.end_overdue(now);
        self.entry(id).is_some_and(|due| due.is_some())
    }

    /// Drops what no window holds any more.
    #[inline]
    pub(super) fn advance(&mut self, now: Instant) {
        self.end_overdue(now);
        let memory = self.quota.memory();
        while self.ended.front().is_some_and(|&end| end + memory <= now) {
            self.ended.pop_front();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running == 0 && self.ended.is_empty()
    }

    /// Whether a request can start now.
    #[inline]
    pub(super) fn has_room(&mut self, now: Instant) -> bool {
        self.advance(now);
        let taken = self.running + self.ended.len();
        self.quota.windows().iter().all(|window| window.limit as usize > taken)
            || self.turn(0, now, now) == Some(now)
    }

    /// The soonest that a request with `ahead` others before it can start, if nothing starts before
    /// `from` and every attempt ends at once. `None` if a limit is 0.
    ///
    /// Exact for the first in line. For the others it never overstates, and costs the same
    /// however long the line is: each `limit` requests ahead push the turn back by one window.
    pub(super) fn turn(&self, ahead: usize, from: Instant, now: Instant) -> Option<Instant> {
        let windows = self.quota.windows();
        if windows.iter().any(|window| window.limit == 0) {
            return None;
        }
        let mut turn = self.turn_after_past(ahead, from, now);
        if ahead > 0 {
            for longest in 0..windows.len() {
                let (mut rest, mut delay) =
                    (u32::try_from(ahead).unwrap_or(u32::MAX), Duration::ZERO);
                for window in &windows[longest..] {
                    let rounds = window.length.saturating_mul(rest / window.limit);
                    delay = delay.saturating_add(rounds).min(FOREVER);
                    rest %= window.limit;
                    turn = turn.max(self.turn_after_past(rest as usize, from, now) + delay);
                }
            }
        }
        Some(turn)
    }

    /// Like `turn`, but counts only the slots that are already taken.
    fn turn_after_past(&self, ahead: usize, from: Instant, now: Instant) -> Instant {
        let mut turn = from;
        for window in self.quota.windows() {
            let in_the_way = (window.limit as usize).checked_sub(ahead + 1);
            if let Some(end) = in_the_way.and_then(|nth| self.nth_latest_end(nth, now)) {
                turn = turn.max(end + window.length);
            }
        }
        turn
    }

    fn nth_latest_end(&self, nth: usize, now: Instant) -> Option<Instant> {
        match nth.checked_sub(self.running) {
            Some(nth) => self.ended.iter().nth_back(nth).copied(),
            None => Some(now),
        }
    }

    #[inline]
    fn entry(&mut self, id: SlotId) -> Option<&mut Option<Instant>> {
        self.started.get_mut(usize::try_from(id.checked_sub(self.first_id)?).ok()?)
    }

    #[inline]
    fn end_overdue(&mut self, now: Instant) {
        while let Some(due) = self.started.front().and_then(|due| due.filter(|&due| due <= now)) {
            self.give_back(self.first_id);
            self.push_ended(due);
        }
    }

    /// Threads read the clock before they take the lock, so times can come slightly out of order.
    fn push_ended(&mut self, end: Instant) {
        self.ended.push_back(self.ended.back().map_or(end, |&last| last.max(end)));
    }
}
