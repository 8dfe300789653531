//! A quota as it stands in a configuration file.

use serde::{Deserialize, Deserializer};

use super::Quota;
use crate::setting::{self, Loose};

/// An unknown key is an error, since a misspelt window would otherwise have no limit.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `per_second`, `per_minute` or `per_hour`")]
#[expect(clippy::struct_field_names, reason = "they are the keys")]
struct Config {
    #[serde(alias = "perSecond")]
    per_second: Option<Loose<i64>>,
    #[serde(alias = "perMinute")]
    per_minute: Option<Loose<i64>>,
    #[serde(alias = "perHour")]
    per_hour: Option<Loose<i64>>,
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Config { per_second, per_minute, per_hour } = Config::deserialize(deserializer)?;
        let limits = [
            setting::read("per_second", per_second)?,
            setting::read("per_minute", per_minute)?,
            setting::read("per_hour", per_hour)?,
        ];
        Ok(Self::from_limits(limits.map(|limit| limit.unwrap_or(-1))))
    }
}
