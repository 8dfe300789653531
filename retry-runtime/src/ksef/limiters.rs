//! The limiters of all contexts behind one address.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fmt, io};

use tokio::time::Instant;

use super::context::{Budget, ContextLimiters};
use super::group::Group;
use crate::limiter::Stores;
use crate::limiter::store::disk::Disk;
use crate::sync::lock;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const FEWEST_TO_SWEEP: usize = 64;

/// KSeF's limits for one environment and one outgoing address. Clones share the counters.
///
/// Make one for the whole program, and take each context's limiters from it.
///
/// ```
/// use retry_runtime::{Group, KsefLimiters, Quota};
///
/// let ksef = KsefLimiters::new().share(0.5);
/// let downloads = ksef.context("5213456784").group(Group::InvoiceDownload);
/// assert_eq!(downloads.quota(), Quota::new().per_second(4).per_minute(8).per_hour(32));
/// ```
#[derive(Clone)]
pub struct KsefLimiters {
    anonymous: Arc<Budget>,
    stores: Option<Arc<dyn Stores>>,
    registry: Arc<Mutex<Registry>>,
}

struct Registry {
    share: f64,
    contexts: HashMap<String, Arc<Budget>>,
    sweep_at_len: usize,
    sweep_at_time: Option<Instant>,
}

impl KsefLimiters {
    /// Limiters for this process alone, with KSeF's default limits.
    #[must_use]
    pub fn new() -> Self {
        Self::with_stores(None)
    }

    /// Limiters that are kept in `folder`, so that they outlive a restart and hold for all the
    /// processes of this machine that use it. The folder is created for its owner alone.
    ///
    /// If a file cannot be used, calls go on under this process's own limits, with an event.
    ///
    /// ```no_run
    /// let limiters = retry_runtime::KsefLimiters::on_disk("state/ksef")?;
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the folder cannot be created, or a file of limits in it cannot be opened.
    pub fn on_disk(folder: impl AsRef<Path>) -> io::Result<Self> {
        // Firms that each open the folder wait in one line for the address's counter. In lines of
        // their own, all of them would ask the disk for every slot that comes free.
        static ANONYMOUS: Mutex<BTreeMap<usize, Weak<Budget>>> = Mutex::new(BTreeMap::new());
        let disk = Disk::open(folder.as_ref())?;
        let (mut limiters, mut by_folder) =
            (Self::with_stores(Some(disk.clone())), lock(&ANONYMOUS));
        let known = by_folder.entry(Arc::as_ptr(&disk).addr()).or_default();
        limiters.anonymous = known.upgrade().unwrap_or(limiters.anonymous);
        *known = Arc::downgrade(&limiters.anonymous);
        Ok(limiters)
    }

    /// Limiters that all processes with the same Redis or Valkey and `namespace` share, and that
    /// outlive a restart.
    ///
    /// While the server cannot be reached, each process keeps to the limits on its own. Pass a
    /// connection that reconnects, such as a `ConnectionManager`, to share again afterwards.
    #[cfg(feature = "redis")]
    pub fn redis<C>(connection: C, namespace: impl AsRef<str>) -> Self
    where
        C: redis::aio::ConnectionLike + Clone + Send + 'static,
    {
        let redis = crate::limiter::store::redis::Server::new(connection, namespace.as_ref());
        Self::with_stores(Some(redis))
    }

    /// Uses only this fraction of each limit and leaves the rest to other programs.
    ///
    /// Limits are rounded down, but never below 1 and never above KSeF's own.
    #[must_use]
    pub fn share(self, fraction: f64) -> Self {
        let mut registry = lock(&self.registry);
        registry.share = fraction;
        for budget in registry.contexts.values().chain([&self.anonymous]) {
            budget.set_share(fraction);
        }
        drop(registry);
        self
    }

    /// The limiters of a context: a NIP, an internal id or a VAT-UE id.
    ///
    /// The same id gives the same counters, and a NIP may have dashes, spaces or a `PL` prefix.
    /// A context with no handle, default limits and nothing in its windows is forgotten.
    #[must_use]
    pub fn context(&self, id: impl AsRef<str>) -> ContextLimiters {
        let mut registry = lock(&self.registry);
        registry.sweep_if_due();
        let share = registry.share;
        let own = registry.contexts.entry(canonical(id.as_ref())).or_insert_with_key(|id| {
            Arc::new(Budget::new(Some(id.clone()), self.stores.clone(), share))
        });
        ContextLimiters { own: own.clone(), anonymous: self.anonymous.clone() }
    }

    /// Waits, for up to 5 s, until the store has been told of every ended request and every block.
    ///
    /// Call it before a job exits. Redis is always told in the background. On disk, a background
    /// thread writes these only when another process held the folder's lock.
    pub async fn flush(&self) {
        // All counters of a store share its background work.
        self.anonymous.limiter((Group::Anonymous, None)).flush().await;
    }

    fn with_stores(stores: Option<Arc<dyn Stores>>) -> Self {
        let share = 1.0;
        let registry =
            Registry { share, contexts: HashMap::new(), sweep_at_len: 0, sweep_at_time: None };
        Self {
            anonymous: Arc::new(Budget::new(None, stores.clone(), share)),
            stores,
            registry: Arc::new(Mutex::new(registry)),
        }
    }
}

impl Registry {
    /// Sweeps when the map has doubled or a minute has passed, so a lookup stays cheap on average.
    fn sweep_if_due(&mut self) {
        let now = Instant::now();
        if self.contexts.len() >= self.sweep_at_len || self.sweep_at_time <= Some(now) {
            self.contexts.retain(|_, budget| Arc::strong_count(budget) > 1 || !budget.is_idle(now));
            self.sweep_at_len = (2 * self.contexts.len()).max(FEWEST_TO_SWEEP);
            self.sweep_at_time = Some(now + SWEEP_INTERVAL);
            self.contexts.shrink_to(self.sweep_at_len);
        }
    }
}

/// Two spellings of one NIP must not get a budget each.
fn canonical(id: &str) -> String {
    let compact = id.replace(|c: char| c == '-' || c.is_whitespace(), "").to_ascii_uppercase();
    let digits = compact.strip_prefix("PL").unwrap_or(&compact);
    let is_nip = digits.len() == 10 && digits.bytes().all(|byte| byte.is_ascii_digit());
    if is_nip { digits } else { id.trim() }.to_owned()
}

impl Default for KsefLimiters {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for KsefLimiters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let registry = lock(&self.registry);
        f.debug_struct("KsefLimiters")
            .field("share", &registry.share)
            .field("contexts", &registry.contexts.len())
            .finish_non_exhaustive()
    }
}
