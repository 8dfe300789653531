//! The clock of `attempt_timeout_ms`. Pure: the time comes in as an argument.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Default)]
pub(super) struct Clock {
    restarted: Option<Instant>,
    /// How long the clock has been stopped since it started, counted up to `stopped_until`.
    stood_still: Duration,
    /// When the waiters next expect to be polled. A waiter that is no longer polled, as in a paused
    /// stream, stops the clock only until then.
    stopped_until: Option<Instant>,
    waiters: u32,
}

impl Clock {
    /// The instant from which the timeout counts, for an attempt that `started` then.
    pub(super) fn zero(&self, started: Instant) -> Instant {
        self.restarted.unwrap_or(started) + self.stood_still
    }

    /// The latest restart, or the end of the latest stop, which may lie ahead.
    pub(super) fn moved_at(&self) -> Option<Instant> {
        self.restarted.max(self.stopped_until)
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiters > 0
    }

    pub(super) fn add_waiter(&mut self) {
        self.waiters += 1;
    }

    pub(super) fn stop_until(&mut self, until: Instant, now: Instant) {
        self.stood_still += until - (now + self.stop_ahead(now));
        self.stopped_until = self.stopped_until.max(Some(until));
    }

    pub(super) fn remove_waiter(&mut self, now: Instant) {
        self.waiters -= 1;
        if self.waiters == 0 {
            self.stood_still = self.stood_still.saturating_sub(self.stop_ahead(now));
            self.stopped_until = self.stopped_until.min(Some(now));
        }
    }

    pub(super) fn restart(&mut self, now: Instant) {
        (self.restarted, self.stood_still) = (Some(now), self.stop_ahead(now));
    }

    fn stop_ahead(&self, now: Instant) -> Duration {
        self.stopped_until.map_or(Duration::ZERO, |until| until - now)
    }
}
