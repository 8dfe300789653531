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
    /// With the time at which each counts as ended regardless; oldest first.
    running: VecDeque<(SlotId, Instant)>,
    /// Oldest first.
    ended: VecDeque<Instant>,
    next_id: SlotId,
}

impl Slots {
    pub(super) fn take(&mut self, now: Instant) -> SlotId {
        self.next_id += 1;
        self.running.push_back((self.next_id, now + LONGEST_ATTEMPT));
        self.next_id
    }

    pub(super) fn end(&mut self, id: SlotId, now: Instant) {
        self.end_overdue(now);
        if self.give_back(id) {
            self.push_ended(now);
        }
    }

    /// Frees a slot that was never used. False if it already counts as ended.
    pub(super) fn give_back(&mut self, id: SlotId) -> bool {
        let found = self.running.binary_search_by_key(&id, |&(id, _)| id);
        found.is_ok_and(|at| self.running.remove(at).is_some())
    }

    pub(super) fn is_running(&mut self, id: SlotId, now: Instant) -> bool {
        self.end_overdue(now);
        self.running.binary_search_by_key(&id, |&(id, _)| id).is_ok()
    }

    /// Drops what no window holds any more.
    pub(super) fn advance(&mut self, now: Instant) {
        self.end_overdue(now);
        let memory = self.quota.memory();
        while self.ended.front().is_some_and(|&end| end + memory <= now) {
            self.ended.pop_front();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.ended.is_empty()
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
        match nth.checked_sub(self.running.len()) {
            Some(nth) => self.ended.iter().nth_back(nth).copied(),
            None => Some(now),
        }
    }

    fn end_overdue(&mut self, now: Instant) {
        while let Some(&(_, due)) = self.running.front().filter(|&&(_, due)| due <= now) {
            self.running.pop_front();
            self.push_ended(due);
        }
    }

    /// Threads read the clock before they take the lock, so times can come slightly out of order.
    fn push_ended(&mut self, end: Instant) {
        self.ended.push_back(self.ended.back().map_or(end, |&last| last.max(end)));
    }
}
