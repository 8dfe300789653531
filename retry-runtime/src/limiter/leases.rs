//! The slots that a limiter has asked of its store.
//!
//! Several are asked for at once, or the round trip to the store would limit the rate. A granted
//! lease goes to whoever is then first in line, which keeps the order.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::store::LeaseId;

const MOST_AT_ONCE: usize = 256;
/// Other processes may give a slot back, so the store is asked again after this long.
const HOLD_IS_FRESH_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Leases {
    asking: usize,
    granted: VecDeque<LeaseId>,
    hold: Option<Hold>,
}

/// The store's answer that no slot is free before `until`.
#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    stale_at: Instant,
}

impl Leases {
    pub(super) fn granted(&self) -> usize {
        self.granted.len()
    }

    /// For how many waiters a lease is granted or may yet be.
    pub(super) fn covered(&self) -> usize {
        self.asking + self.granted.len()
    }

    pub(super) fn may_ask(&self, now: Instant) -> bool {
        self.asking < MOST_AT_ONCE && self.fresh_hold(now).is_none()
    }

    pub(super) fn ask(&mut self) {
        self.asking += 1;
    }

    pub(super) fn answer(&mut self, lease: LeaseId, wait: Duration, now: Instant) {
        self.asking -= 1;
        if wait.is_zero() {
            self.granted.push_back(lease);
        } else {
            self.hold =
                Some(Hold { until: now + wait, stale_at: now + wait.min(HOLD_IS_FRESH_FOR) });
        }
    }

    pub(super) fn take(&mut self) -> Option<LeaseId> {
        self.granted.pop_front()
    }

    /// Until when the store keeps a waiter waiting that has `ahead` others before it.
    pub(super) fn held_until(&self, ahead: usize, now: Instant) -> Option<Instant> {
        self.fresh_hold(now).filter(|_| ahead >= self.covered()).map(|hold| hold.until)
    }

    pub(super) fn ask_again_at(&self, now: Instant) -> Option<Instant> {
        self.fresh_hold(now).map(|hold| hold.stale_at)
    }

    pub(super) fn release_hold(&mut self) {
        self.hold = None;
    }

    fn fresh_hold(&self, now: Instant) -> Option<Hold> {
        self.hold.filter(|hold| now < hold.stale_at)
    }
}
