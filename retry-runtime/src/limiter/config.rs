//! A quota as KSeF reports it, or as it stands in a configuration file.

use std::collections::BTreeMap;

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::Quota;

#[derive(Deserialize)]
#[serde(expecting = "a table with `perSecond`, `perMinute` or `perHour`")]
struct Config {
    #[serde(alias = "perSecond")]
    per_second: Option<i64>,
    #[serde(alias = "perMinute")]
    per_minute: Option<i64>,
    #[serde(alias = "perHour")]
    per_hour: Option<i64>,
    #[serde(flatten)]
    #[expect(clippy::zero_sized_map_values, reason = "serde flattens only into a map")]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl Config {
    fn quota(&self) -> Quota {
        let limits = [self.per_second, self.per_minute, self.per_hour];
        Quota::from_ksef(limits.map(|limit| limit.unwrap_or(-1)))
    }
}

impl<'de> Deserialize<'de> for Quota {
    /// Names an unknown key, since a misspelt window would otherwise have no limit.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Config::deserialize(deserializer)?;
        match config.unknown.keys().next() {
            Some(key) => Err(Error::unknown_field(key, &["per_second", "per_minute", "per_hour"])),
            None => Ok(config.quota()),
        }
    }
}

/// A quota from a server, which may add keys without notice. `None` if it states no window.
pub(crate) struct Reported(pub(crate) Option<Quota>);

impl<'de> Deserialize<'de> for Reported {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Option::<Config>::deserialize(deserializer)?;
        let stated = config.filter(|c| c.per_second.or(c.per_minute).or(c.per_hour).is_some());
        Ok(Self(stated.as_ref().map(Config::quota)))
    }
}
