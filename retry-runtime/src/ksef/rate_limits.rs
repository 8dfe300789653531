use std::collections::BTreeMap;

use super::group::Group;
use crate::limiter::Quota;

/// New limits for some groups, to give to [`ContextLimiters::update`](crate::ContextLimiters::update).
///
/// With the `http` feature it deserializes from the answer of `GET /rate-limits`, skipping groups
/// that this version does not know. A window that a group leaves out keeps its default limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RateLimits(pub(super) BTreeMap<Group, Quota>);

impl RateLimits {
    /// Sets the limits of one group.
    #[must_use]
    pub fn with(mut self, group: Group, quota: Quota) -> Self {
        self.0.insert(group, quota);
        self
    }

    /// The limits of one group, if they are set.
    #[must_use]
    pub fn get(&self, group: Group) -> Option<&Quota> {
        self.0.get(&group)
    }
}

#[cfg(feature = "http")]
mod deserialize {
    use serde::{Deserialize, Deserializer};
    use serde_json::{Map, Value};

    use super::{Group, Quota, RateLimits};
    use crate::json;

    impl<'de> Deserialize<'de> for RateLimits {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let groups = Map::deserialize(deserializer)?;
            let stated = Group::ALL.iter().filter_map(|&group| {
                let windows = field(&groups, group.name())?.as_object()?;
                Some((group, quota(group, windows)?))
            });
            Ok(Self(stated.collect()))
        }
    }

    /// Only -1 lifts a limit. A window that is missing or unreadable keeps its default.
    fn quota(group: Group, windows: &Map<String, Value>) -> Option<Quota> {
        let stated = ["perSecond", "perMinute", "perHour"]
            .map(|name| json::text(field(windows, name)?)?.parse().ok());
        let limits = [0, 1, 2].map(|at| stated[at].unwrap_or(group.default_limits()[at]));
        stated.iter().any(Option::is_some).then(|| Quota::from_limits(limits))
    }

    /// In `camelCase`, as KSeF writes it, or in `snake_case`.
    fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
        object
            .iter()
            .find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}
