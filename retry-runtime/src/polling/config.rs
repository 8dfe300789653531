//! A polling policy as it stands in a configuration file.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::PollPolicy;
use crate::setting::{self, Loose};
use crate::sync::lock;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of polling settings")]
struct Config {
    #[serde(alias = "intervalMs")]
    interval_ms: Option<Loose<u64>>,
    #[serde(alias = "maxIntervalMs")]
    max_interval_ms: Option<Loose<u64>>,
    #[serde(alias = "deadlineMs")]
    deadline_ms: Option<Loose<u64>>,
    name: Option<String>,
}

impl<'de> Deserialize<'de> for PollPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Config::deserialize(deserializer)?;
        let mut builder = Self::builder();
        setting::apply!(config => builder: interval_ms max_interval_ms deadline_ms);
        if let Some(name) = config.name {
            builder = builder.name(keep_for_ever(name));
        }
        builder.build().map_err(de::Error::custom)
    }
}

impl Serialize for PollPolicy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [interval_ms, max_interval_ms, deadline_ms] =
            self.backoff.delays_and_deadline_ms().map(|ms| Some(u64::from(ms).into()));
        let name = self.name.map(str::to_owned);
        Config { interval_ms, max_interval_ms, deadline_ms, name }.serialize(serializer)
    }
}

/// Leaks each distinct name once, however often the configuration is read.
fn keep_for_ever(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = lock(&NAMES);
    let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
    names.insert(name);
    name
}
