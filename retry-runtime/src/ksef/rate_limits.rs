use std::collections::BTreeMap;

use super::group::Group;
use crate::limiter::Quota;

/// New limits for some groups, to give to [`ContextLimiters::update`](crate::ContextLimiters::update).
///
/// With the `http` feature it deserializes from the answer of `GET /rate-limits`, skipping groups
/// that this version does not know. Any negative number lifts a limit, and a window that a group
/// leaves out keeps its default. A limit that is not a whole number is an error, and so is an
/// answer with no known group.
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
    use serde::{Deserialize, Deserializer, de};
    use serde_json::{Map, Value};

    use super::{Group, Quota, RateLimits};
    use crate::json::{self, OWN_ERROR};

    impl<'de> Deserialize<'de> for RateLimits {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            read(&Map::deserialize(deserializer)?)
                .map_err(|problem| de::Error::custom(format_args!("{OWN_ERROR} {problem}")))
        }
    }

    fn read(groups: &Map<String, Value>) -> Result<RateLimits, String> {
        let mut limits = RateLimits::default();
        for &group in Group::ALL {
            let windows = field(groups, group.name()).and_then(Value::as_object);
            if let Some(quota) = windows.map(|it| quota(group, it)).transpose()?.flatten() {
                limits = limits.with(group, quota);
            }
        }
        if limits.0.is_empty() {
            return Err("it has limits for no known group, such as `invoiceSend`".to_owned());
        }
        Ok(limits)
    }

    /// A negative number lifts a limit. A window that is missing or null keeps its default.
    fn quota(group: Group, windows: &Map<String, Value>) -> Result<Option<Quota>, String> {
        let (mut limits, mut is_stated) = (group.default_limits(), false);
        for (limit, name) in limits.iter_mut().zip(["perSecond", "perMinute", "perHour"]) {
            if let Some(value) = field(windows, name).filter(|value| !value.is_null()) {
                *limit = json::integer(value)
                    .ok_or_else(|| format!("`{}.{name}` is not a whole number", group.name()))?;
                is_stated = true;
            }
        }
        Ok(is_stated.then(|| Quota::from_limits(limits)))
    }

    /// In `camelCase`, as KSeF writes it, or in `snake_case`.
    fn field<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
        object
            .iter()
            .find(|(key, _)| key.replace('_', "").eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}
