//! How often a call is tried and how long it waits: plain data and arithmetic.

mod builder;
#[cfg(feature = "http")]
mod config;
mod error;

use std::time::Duration;

pub(crate) use builder::LONGEST_MS;
pub use builder::RetryPolicyBuilder;
pub use error::{PolicyError, Setting};

/// The longest `Retry-After` that is ever waited out in full.
pub(crate) const LONGEST_BLOCK: Duration = Duration::from_secs(24 * 60 * 60);

/// The timing of a retried call, for when it is chosen at run time.
///
/// The default is 3 attempts, with a backoff that starts at 1 s and stops growing at 10 s.
/// With the `http` feature a policy deserializes from the builder's names, in `snake_case` or
/// `camelCase`, under the same checks. A number may be written as `5`, `5.0` or `"5"`.
///
/// ```
/// use retry_runtime::RetryPolicy;
///
/// let policy = RetryPolicy::builder().max_attempts(4).base_delay_ms(500).build()?;
/// assert_ne!(policy, RetryPolicy::default());
/// # Ok::<(), retry_runtime::PolicyError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    max_attempts: u32,
    base_delay_ms: u32,
    factor_millionths: u32,
    max_delay_ms: u32,
    max_retry_after_ms: u32,
    jitter: Jitter,
    // Zero, which the builder rejects for these two, stands for "none".
    deadline_ms: u32,
    attempt_timeout_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Jitter {
    UpToMs(u32),
    Full,
}

impl RetryPolicy {
    /// One attempt, with no bound on its time.
    pub(crate) const ONCE: Self = Self::builder().max_attempts(1).build_unchecked();

    /// Starts from the defaults.
    pub const fn builder() -> RetryPolicyBuilder {
        RetryPolicyBuilder::DEFAULT
    }

    pub(crate) const fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Duration> {
        (self.deadline_ms != 0).then(|| millis(self.deadline_ms))
    }

    #[inline]
    pub(crate) fn attempt_timeout(&self) -> Option<Duration> {
        (self.attempt_timeout_ms != 0).then(|| millis(self.attempt_timeout_ms))
    }

    #[cfg(feature = "http")]
    pub(crate) const fn delays_and_deadline_ms(&self) -> [u32; 3] {
        [self.base_delay_ms, self.max_delay_ms, self.deadline_ms]
    }

    /// The same, but a `Retry-After` is waited out in full.
    #[expect(clippy::cast_possible_truncation, reason = "a day in milliseconds fits")]
    pub(crate) const fn uncapped(self) -> Self {
        Self { max_retry_after_ms: LONGEST_BLOCK.as_millis() as u32, ..self }
    }

    /// The wait after attempt number `attempt`, counted from 1.
    pub(crate) fn wait(
        &self,
        attempt: u32,
        retry_after: Option<Duration>,
        random: u64,
    ) -> Duration {
        let Some(retry_after) = retry_after else {
            return self.backoff(attempt, random);
        };
        let wait = retry_after.min(millis(self.max_retry_after_ms)).max(millis(self.base_delay_ms));
        match self.jitter {
            Jitter::UpToMs(_) => wait,
            // Clients that were told the same wait must not all come back at once.
            Jitter::Full => wait + self.backoff(attempt, random),
        }
    }

    fn factor(&self) -> f64 {
        f64::from(self.factor_millionths) / 1e6
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    fn backoff(&self, attempt: u32, random: u64) -> Duration {
        let growth = self.factor().powf(attempt.saturating_sub(1).into());
        let grown = (f64::from(self.base_delay_ms) * growth).round() as u64;
        let max = u64::from(self.max_delay_ms);
        let draw_up_to = |most: u64| random % (most + 1);
        Duration::from_millis(match self.jitter {
            Jitter::UpToMs(most) => grown.saturating_add(draw_up_to(most.into())).min(max),
            Jitter::Full => draw_up_to(grown.min(max)),
        })
    }
}

impl Default for RetryPolicy {
    #[inline]
    fn default() -> Self {
        const { Self::builder().build_unchecked() }
    }
}

#[inline]
fn millis(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}
