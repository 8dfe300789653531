//! The limiters of one context.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use super::group::Group;
use super::rate_limits::RateLimits;
use super::route::Route;
use crate::limiter::{Counter, Limiter, Quota, Stores};
use crate::sync::lock;

/// What KSeF counts by: a group and, in group `other`, a method and template.
type Key = (Group, Option<(&'static str, &'static str)>);

/// The limiters that are counted together: a context's, or the anonymous one of an address.
pub(super) struct Budget {
    context: Option<String>,
    stores: Option<Arc<dyn Stores>>,
    state: Mutex<State>,
}

struct State {
    share: f64,
    /// Only the quotas that differ from the defaults.
    quotas: BTreeMap<Group, Quota>,
    limiters: BTreeMap<Key, Limiter>,
}

impl Budget {
    pub(super) fn new(
        context: Option<String>,
        stores: Option<Arc<dyn Stores>>,
        share: f64,
    ) -> Self {
        let state = Mutex::new(State { share, quotas: BTreeMap::new(), limiters: BTreeMap::new() });
        Self { context, stores, state }
    }

    pub(super) fn set_share(&self, share: f64) {
        let mut state = lock(&self.state);
        state.share = share;
        state.apply();
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        let state = lock(&self.state);
        state.quotas.is_empty() && state.limiters.values().all(|limiter| limiter.is_idle(now))
    }

    fn set_quota(&self, group: Group, quota: &Quota) {
        let mut state = lock(&self.state);
        if *quota == group.default_quota() {
            state.quotas.remove(&group);
        } else {
            state.quotas.insert(group, quota.clone());
        }
        state.apply();
    }

    pub(super) fn limiter(&self, key @ (group, route): Key) -> Limiter {
        let mut state = lock(&self.state);
        if let Some(limiter) = state.limiters.get(&key) {
            return limiter.clone();
        }
        let store = self.stores.clone().map(|stores| {
            let name = match route {
                Some((method, template)) => format!("{}:{method}{template}", group.name()),
                None => group.name().to_owned(),
            };
            stores.counter(self.context.as_deref(), &name)
        });
        let counter = Counter { group: group.name(), route };
        let limiter = Limiter::with_parts(state.quota(group), Some(counter), store);
        state.limiters.entry(key).or_insert(limiter).clone()
    }
}

impl State {
    fn quota(&self, group: Group) -> Quota {
        let full = self.quotas.get(&group).cloned();
        full.unwrap_or_else(|| group.default_quota()).scaled(self.share)
    }

    fn apply(&self) {
        for (&(group, _), limiter) in &self.limiters {
            limiter.update(self.quota(group));
        }
    }
}

/// The limiters of one KSeF context, from [`KsefLimiters::context`](crate::KsefLimiters::context).
/// Clones share the counters.
#[derive(Clone)]
pub struct ContextLimiters {
    pub(super) own: Arc<Budget>,
    pub(super) anonymous: Arc<Budget>,
}

impl ContextLimiters {
    /// The limiter of a group. For [`Group::Other`] it is the one that unknown routes share.
    #[must_use]
    pub fn group(&self, group: Group) -> Limiter {
        self.budget(group).limiter((group, None))
    }

    /// The limiter that a request counts against.
    ///
    /// `path` is matched by its end, so it may be a template such as `/tokens/{referenceNumber}`,
    /// a real path or a whole URL.
    #[must_use]
    pub fn route(&self, method: impl AsRef<str>, path: impl AsRef<str>) -> Limiter {
        let path = path.as_ref().split(['?', '#']).next().unwrap_or_default();
        self.of(Route::find(method.as_ref().trim(), &format!("/{}", path.trim())))
    }

    /// The limiter of a route, or the one that unknown routes share.
    pub(crate) fn of(&self, route: Option<&Route>) -> Limiter {
        let key @ (group, _) =
            route.map_or((Group::Other, None), |it| (it.group, it.own_counter()));
        self.budget(group).limiter(key)
    }

    /// Applies new limits, to waiting calls too. Groups that `limits` does not name keep theirs.
    pub fn update(&self, limits: &RateLimits) {
        for (&group, quota) in &limits.0 {
            self.budget(group).set_quota(group, quota);
        }
    }

    fn budget(&self, group: Group) -> &Budget {
        if group == Group::Anonymous { &self.anonymous } else { &self.own }
    }
}

impl fmt::Debug for ContextLimiters {
    // The id is a taxpayer's number, which is not for logs.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContextLimiters").finish_non_exhaustive()
    }
}
