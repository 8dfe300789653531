//! Pacing under sliding-window limits.

#[cfg(feature = "http")]
mod config;
mod leases;
mod place;
mod queue;
mod quota;
mod slots;
pub(crate) mod store;
mod watchdog;

use std::future::poll_fn;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use tokio::time::Instant;

pub(crate) use place::Place;
pub(crate) use queue::{Entry, Refusal, WaitLimit};
pub use quota::Quota;
pub(crate) use store::Stores;

use crate::policy::LONGEST_BLOCK;
use crate::sync::lock;
use queue::Queue;
use slots::SlotId;
use store::disk::Disk;
use store::{LeaseId, Store, Update};

/// The counter's name in a store. None of KSeF's groups has it.
const OWN_COUNTER: &str = "custom";

/// Keeps requests within a [`Quota`], first come, first served. Clones share the counters.
///
/// Give it to a call with `limit = ...`, and each attempt takes a slot and a 429 blocks every
/// caller. For KSeF, take ready-made limiters from [`KsefLimiters`](crate::KsefLimiters).
///
/// ```
/// use retry_runtime::{Limiter, Quota};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let limiter = Limiter::new(Quota::new().per_second(8).per_minute(16));
/// let start = tokio::time::Instant::now();
/// for _ in 0..17 {
///     let _permit = limiter.acquire().await;
///     // Send the request here.
/// }
/// assert_eq!(start.elapsed().as_secs(), 60);
/// # }
/// ```
#[derive(Clone)]
pub struct Limiter(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    store: Option<Box<dyn Store>>,
    counter: Option<Counter>,
}

/// The requests that one of KSeF's limiters counts: a group's, or those of one route in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Counter {
    pub(crate) group: &'static str,
    /// The method and the template.
    pub(crate) route: Option<(&'static str, &'static str)>,
}

impl Limiter {
    /// A limiter with nothing counted yet.
    #[must_use]
    pub fn new(quota: Quota) -> Self {
        Self::with_parts(quota, None, None)
    }

    /// A limiter that outlives a restart, and that all processes with this `folder` and `name` share.
    /// It behaves as [`KsefLimiters::on_disk`](crate::KsefLimiters::on_disk) does.
    ///
    /// # Errors
    ///
    /// If the folder cannot be created, or a file of limits in it cannot be opened.
    pub fn on_disk(
        folder: impl AsRef<Path>,
        name: impl AsRef<str>,
        quota: Quota,
    ) -> io::Result<Self> {
        let store = Disk::open(folder.as_ref())?.counter(Some(name.as_ref()), OWN_COUNTER);
        Ok(Self::with_parts(quota, None, Some(store)))
    }

    /// A limiter that all processes with the same Redis or Valkey and `name` share. It behaves as
    /// [`KsefLimiters::redis`](crate::KsefLimiters::redis) does.
    #[cfg(feature = "redis")]
    pub fn redis<C>(connection: C, name: impl AsRef<str>, quota: Quota) -> Self
    where
        C: redis::aio::ConnectionLike + Clone + Send + 'static,
    {
        let store = store::redis::Server::new(connection, name.as_ref()).counter(None, OWN_COUNTER);
        Self::with_parts(quota, None, Some(store))
    }

    /// Waits, for up to 5 s, until its store has been told of every ended request and every block.
    pub async fn flush(&self) {
        if let Some(store) = self.store() {
            store.in_flight().flush().await;
        }
    }

    /// Waits for a slot. Hold the permit until the request has ended.
    ///
    /// A waiter that is dropped uses no slot. Under a limit of 0 this waits until
    /// [`update`](Self::update) raises it, whereas a call with `limit = ...` fails at once.
    #[expect(clippy::missing_panics_doc, reason = "it cannot")]
    pub async fn acquire(&self) -> Permit {
        const NEVER_REFUSED: &str = "a waiter with no limit is never refused";
        if let Some(permit) = self.try_acquire() {
            return permit;
        }
        let mut place = Place::join(self, WaitLimit::None, Entry::default()).expect(NEVER_REFUSED);
        poll_fn(|cx| place.poll(None, cx)).await.expect(NEVER_REFUSED)
    }

    /// Lets nothing start for `wait`, at most 24 hours. A longer block that is in force stands.
    pub fn block_for(&self, wait: Duration) {
        let (now, wait) = (Instant::now(), wait.min(LONGEST_BLOCK));
        self.queue().block(now + wait, now);
        self.tell_store(Update::Block(wait));
    }

    /// Replaces the quota, for waiting calls too. Past requests go on counting, as far back as the
    /// old quota's longest window.
    pub fn update(&self, quota: Quota) {
        let now = Instant::now();
        let mut queue = self.queue();
        if queue.slots.quota != quota {
            queue.slots.quota = quota;
            queue.quota_changed(now);
        }
    }

    /// The quota in force.
    pub fn quota(&self) -> Quota {
        self.queue().slots.quota.clone()
    }

    pub(crate) fn with_parts(
        quota: Quota,
        counter: Option<Counter>,
        store: Option<Box<dyn Store>>,
    ) -> Self {
        let mut queue = Queue::default();
        queue.slots.quota = quota;
        queue.leases = store.is_some().then(Box::default);
        Self(Arc::new(Shared { queue: Mutex::new(queue), store, counter }))
    }

    /// A slot, if one can be had without joining the line.
    #[inline]
    pub(crate) fn try_acquire(&self) -> Option<Permit> {
        let (now, mut queue) = (Instant::now(), self.queue());
        let slot = queue.is_open(now).then(|| queue.slots.take(now))?;
        Some(Permit { limiter: self.clone(), slot, lease: None })
    }

    pub(crate) fn counter(&self) -> Option<Counter> {
        self.0.counter
    }

    /// Whether the two share their counters.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether a caller that joined the line now would be turned away.
    pub(crate) fn would_refuse(&self, wait_limit: WaitLimit) -> bool {
        self.queue().would_refuse(wait_limit, Instant::now())
    }

    pub(crate) fn has_line(&self) -> bool {
        self.queue().len() > 0
    }

    /// Whether this is the only handle, and there is nothing to remember.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        Arc::strong_count(&self.0) == 1 && self.queue().is_blank(now)
    }

    fn tell_store(&self, update: Update) {
        const NONE: Duration = Duration::ZERO;
        if !matches!(update, Update::Block(NONE) | Update::End { memory: NONE, .. }) {
            self.store().inspect(|store| store.tell(update));
        }
    }

    fn give_back_spare_leases(&self, now: Instant) {
        while let Some(lease) = self.store().and_then(|_| self.queue().spare_lease(now)) {
            self.tell_store(Update::GiveBack(lease));
        }
    }

    #[inline]
    fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.0.queue)
    }

    fn store(&self) -> Option<&dyn Store> {
        self.0.store.as_deref()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter").field("quota", &self.quota()).finish_non_exhaustive()
    }
}

/// A slot of a [`Limiter`]. Dropping it ends the request; the slot is free one window later.
///
/// A permit that is held for 60 s counts as dropped then.
#[derive(Debug)]
#[must_use = "hold the permit until the request has ended"]
pub struct Permit {
    limiter: Limiter,
    slot: SlotId,
    lease: Option<LeaseId>,
}

impl Permit {
    /// Gives the slot back unless it still covers a request that starts now.
    pub(crate) fn if_usable(self) -> Option<Self> {
        let (now, mut queue) = (Instant::now(), self.limiter.queue());
        let is_usable = !queue.is_blocked(now) && queue.slots.is_running(self.slot, now);
        drop(queue);
        if is_usable {
            return Some(self);
        }
        self.give_back();
        None
    }

    /// Frees the slot at once, since nothing was sent with it.
    pub(crate) fn give_back(mut self) {
        if let Some(lease) = self.lease.take() {
            self.limiter.tell_store(Update::GiveBack(lease));
        }
        let mut queue = self.limiter.queue();
        queue.slots.give_back(self.slot);
        queue.wake_first(Instant::now());
    }
}

impl Drop for Permit {
    // No waiter needs waking: each sets its alarm as if running attempts ended at once, so an end
    // never makes its turn earlier.
    fn drop(&mut self) {
        let now = Instant::now();
        let mut queue = self.limiter.queue();
        queue.slots.end(self.slot, now);
        if let Some(lease) = self.lease {
            let memory = queue.slots.quota.memory();
            drop(queue);
            self.limiter.tell_store(Update::End { lease, memory });
        }
    }
}
