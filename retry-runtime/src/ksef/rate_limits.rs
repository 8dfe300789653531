use std::collections::BTreeMap;

use super::group::Group;
use crate::limiter::Quota;

/// New limits for some groups, to give to [`ContextLimiters::update`](crate::ContextLimiters::update).
///
/// With the `http` feature it deserializes from the answer of `GET /rate-limits`, skipping groups
/// that this version does not know.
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
    use std::fmt;

    use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

    use super::{Group, RateLimits};
    use crate::limiter::config::Reported;

    impl<'de> Deserialize<'de> for RateLimits {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_map(Groups)
        }
    }

    struct Groups;

    impl<'de> Visitor<'de> for Groups {
        type Value = RateLimits;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a table of limits by group")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<RateLimits, A::Error> {
            let mut limits = RateLimits::default();
            while let Some(name) = map.next_key::<String>()? {
                let name = name.replace('_', "");
                match Group::ALL.iter().find(|group| group.name().eq_ignore_ascii_case(&name)) {
                    Some(&group) => {
                        let Reported(quota) = map.next_value()?;
                        limits.0.extend(quota.map(|quota| (group, quota)));
                    }
                    None => drop(map.next_value::<IgnoredAny>()?),
                }
            }
            Ok(limits)
        }
    }
}
