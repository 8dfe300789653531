//! A policy as it stands in a configuration file.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Jitter, RetryPolicy};
use crate::setting::{self, Loose};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of retry settings")]
struct Config {
    #[serde(alias = "maxAttempts")]
    max_attempts: Option<Loose<u32>>,
    #[serde(alias = "baseDelayMs")]
    base_delay_ms: Option<Loose<u64>>,
    #[serde(alias = "maxDelayMs")]
    max_delay_ms: Option<Loose<u64>>,
    #[serde(alias = "maxRetryAfterMs")]
    max_retry_after_ms: Option<Loose<u64>>,
    #[serde(alias = "jitterMs")]
    jitter_ms: Option<Loose<u64>>,
    #[serde(alias = "fullJitter")]
    full_jitter: Option<Loose<bool>>,
    #[serde(alias = "deadlineMs")]
    deadline_ms: Option<Loose<u64>>,
    #[serde(alias = "attemptTimeoutMs")]
    attempt_timeout_ms: Option<Loose<u64>>,
}

impl<'de> Deserialize<'de> for RetryPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Config::deserialize(deserializer)?;
        let mut builder = Self::builder();
        setting::apply!(config => builder: max_attempts base_delay_ms max_delay_ms full_jitter);
        setting::apply!(config => builder: max_retry_after_ms jitter_ms deadline_ms attempt_timeout_ms);
        builder.build().map_err(de::Error::custom)
    }
}

impl Serialize for RetryPolicy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let millis = |ms: u32| Some(u64::from(ms).into());
        let unless_zero = |ms: u32| millis(ms).filter(|_| ms != 0);
        let config = Config {
            max_attempts: Some(self.max_attempts.into()),
            base_delay_ms: millis(self.base_delay_ms),
            max_delay_ms: millis(self.max_delay_ms),
            max_retry_after_ms: millis(self.max_retry_after_ms),
            jitter_ms: match self.jitter {
                Jitter::UpToMs(ms) => millis(ms),
                Jitter::Full => None,
            },
            full_jitter: Some((self.jitter == Jitter::Full).into()),
            deadline_ms: unless_zero(self.deadline_ms),
            attempt_timeout_ms: unless_zero(self.attempt_timeout_ms),
        };
        config.serialize(serializer)
    }
}
