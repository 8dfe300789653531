//! A policy as it stands in a configuration file.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Jitter, RetryPolicy};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of retry settings")]
struct Config {
    #[serde(alias = "maxAttempts")]
    max_attempts: Option<u32>,
    #[serde(alias = "baseDelayMs")]
    base_delay_ms: Option<u64>,
    #[serde(alias = "maxDelayMs")]
    max_delay_ms: Option<u64>,
    #[serde(alias = "maxRetryAfterMs")]
    max_retry_after_ms: Option<u64>,
    #[serde(alias = "jitterMs")]
    jitter_ms: Option<u64>,
    #[serde(alias = "fullJitter")]
    full_jitter: Option<bool>,
    #[serde(alias = "deadlineMs")]
    deadline_ms: Option<u64>,
    #[serde(alias = "attemptTimeoutMs")]
    attempt_timeout_ms: Option<u64>,
}

impl<'de> Deserialize<'de> for RetryPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let config = Config::deserialize(deserializer)?;
        let mut builder = Self::builder();
        macro_rules! set {
            ($($setting:ident)*) => {$(
                if let Some(value) = config.$setting {
                    builder = builder.$setting(value);
                }
            )*};
        }
        set!(max_attempts base_delay_ms max_delay_ms max_retry_after_ms);
        set!(jitter_ms full_jitter deadline_ms attempt_timeout_ms);
        builder.build().map_err(de::Error::custom)
    }
}

impl Serialize for RetryPolicy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unless_zero = |ms: u32| (ms != 0).then_some(ms.into());
        let config = Config {
            max_attempts: Some(self.max_attempts),
            base_delay_ms: Some(self.base_delay_ms.into()),
            max_delay_ms: Some(self.max_delay_ms.into()),
            max_retry_after_ms: Some(self.max_retry_after_ms.into()),
            jitter_ms: match self.jitter {
                Jitter::UpToMs(ms) => Some(ms.into()),
                Jitter::Full => None,
            },
            full_jitter: Some(self.jitter == Jitter::Full),
            deadline_ms: unless_zero(self.deadline_ms),
            attempt_timeout_ms: unless_zero(self.attempt_timeout_ms),
        };
        config.serialize(serializer)
    }
}
