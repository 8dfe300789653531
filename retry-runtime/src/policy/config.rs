//! A policy as it stands in a configuration file.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Jitter, RetryPolicy, RetryPolicyBuilder};
use crate::setting::{self, Loose};

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table of retry settings")]
struct Config<Factor> {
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
    /// A binary format goes by position, so a field cannot be added to what users have stored. There
    /// this is `()`, and the factor is in the upper half of `max_delay_ms`, where 0 is the default.
    #[serde(alias = "backoffFactor", default)]
    backoff_factor: Factor,
}

impl<'de> Deserialize<'de> for RetryPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let mut config = Config::<Option<Loose<f64>>>::deserialize(deserializer)?;
            let factor = setting::read("backoff_factor", config.backoff_factor.take())?;
            return config.build(factor);
        }
        let mut config = Config::<()>::deserialize(deserializer)?;
        let packed = setting::read("max_delay_ms", config.max_delay_ms.take())?;
        config.max_delay_ms = packed.map(|it| (it & u64::from(u32::MAX)).into());
        let millionths = packed.and_then(|it| u32::try_from(it >> 32).ok()).filter(|&it| it != 0);
        config.build(millionths.map(|it| f64::from(it) / 1e6))
    }
}

impl<Factor> Config<Factor> {
    fn build<E: de::Error>(self, factor: Option<f64>) -> Result<RetryPolicy, E> {
        let mut builder =
            factor.into_iter().fold(RetryPolicy::builder(), RetryPolicyBuilder::backoff_factor);
        setting::apply!(self => builder: max_attempts base_delay_ms max_delay_ms full_jitter);
        setting::apply!(self => builder: max_retry_after_ms jitter_ms deadline_ms attempt_timeout_ms);
        builder.build().map_err(E::custom)
    }
}

impl Serialize for RetryPolicy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.config(self.factor(), 0).serialize(serializer);
        }
        self.config((), u64::from(self.factor_millionths) << 32).serialize(serializer)
    }
}

impl RetryPolicy {
    fn config<Factor>(&self, backoff_factor: Factor, packed: u64) -> Config<Factor> {
        let millis = |ms: u32| Some(u64::from(ms).into());
        let unless_zero = |ms: u32| millis(ms).filter(|_| ms != 0);
        Config {
            max_attempts: Some(self.max_attempts.into()),
            base_delay_ms: millis(self.base_delay_ms),
            max_delay_ms: Some((packed | u64::from(self.max_delay_ms)).into()),
            max_retry_after_ms: millis(self.max_retry_after_ms),
            jitter_ms: match self.jitter {
                Jitter::UpToMs(ms) => millis(ms),
                Jitter::Full => None,
            },
            full_jitter: Some((self.jitter == Jitter::Full).into()),
            deadline_ms: unless_zero(self.deadline_ms),
            attempt_timeout_ms: unless_zero(self.attempt_timeout_ms),
            backoff_factor,
        }
    }
}
