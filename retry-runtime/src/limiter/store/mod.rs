//! The part of a limiter that lives outside the process.

#[cfg(feature = "redis")]
pub(crate) mod redis;

use std::pin::Pin;
use std::time::Duration;

use super::Quota;

/// The name of a slot among all processes.
pub(crate) type LeaseId = u64;

/// How long to wait before asking again, or zero to go ahead.
pub(crate) type Answer = Pin<Box<dyn Future<Output = Duration> + Send>>;

/// One counter that processes share. No method fails: a store that is out of reach lets calls go on.
pub(crate) trait Store: Send + Sync {
    fn take(&self, lease: LeaseId, quota: &Quota) -> Answer;

    /// The slot's attempt has ended, and counts for `memory` more.
    fn end(&self, lease: LeaseId, memory: Duration);

    /// The slot was never used.
    fn give_back(&self, lease: LeaseId);

    fn block(&self, wait: Duration);
}

/// Hands out counters by name.
pub(crate) trait Stores: Send + Sync {
    /// `context` is `None` for a counter that all contexts share.
    fn counter(&self, context: Option<&str>, name: &str) -> Box<dyn Store>;

    /// Ready once all that the counters were told has been passed on, or given up on.
    fn flush(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
}
