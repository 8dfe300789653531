//! The part of a limiter that lives outside the process.

pub(crate) mod disk;
#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Limiter, Quota};

const LONGEST_FLUSH: Duration = Duration::from_secs(5);

/// The name of a slot among all processes.
pub(crate) type LeaseId = u64;

/// One counter that processes share. No method fails or waits: while a store cannot be used, calls
/// go on under the process's own limiter.
pub(crate) trait Store: Send + Sync {
    fn take(&self, quota: &Quota, reply: Reply);

    fn tell(&self, update: Update);

    fn in_flight(&self) -> &InFlight;
}

#[derive(Clone, Copy)]
pub(crate) enum Update {
    /// The slot's attempt has ended, and counts for `memory` more.
    End {
        lease: LeaseId,
        memory: Duration,
    },
    /// The slot was never used.
    GiveBack(LeaseId),
    Block(Duration),
}

/// Hands out counters by name.
pub(crate) trait Stores: Send + Sync {
    /// `context` is `None` for a counter that all contexts share.
    fn counter(self: Arc<Self>, context: Option<&str>, name: &str) -> Box<dyn Store>;
}

/// Tracks a store's background work, so that `flush` can wait for it.
#[derive(Default)]
pub(crate) struct InFlight(watch::Sender<()>);

impl InFlight {
    /// Hold this until the work is done.
    fn begin(&self) -> impl Send + use<> {
        self.0.subscribe()
    }

    pub(crate) async fn flush(&self) {
        _ = timeout(LONGEST_FLUSH, self.0.closed()).await;
    }
}

/// The answer to `take`, delivered on drop. Dropped without `send`, it grants the lease, so a store
/// that fails holds no call back.
pub(crate) struct Reply {
    limiter: Limiter,
    lease: LeaseId,
    wait: Duration,
}

impl Reply {
    pub(super) fn new(limiter: &Limiter) -> Self {
        Self { limiter: limiter.clone(), lease: rand::random(), wait: Duration::ZERO }
    }

    /// How long to wait before asking again, or zero to go ahead.
    fn send(mut self, wait: Duration) {
        self.wait = wait;
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        let now = Instant::now();
        self.limiter.queue().answer(self.lease, self.wait, now);
        self.limiter.give_back_spare_leases(now);
    }
}

/// Rounds up, so that no window or block comes out short.
fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}
