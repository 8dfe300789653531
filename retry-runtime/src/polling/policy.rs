use tokio::time::Instant;

use crate::call::frame;
use crate::policy::{LONGEST_MS, PolicyError, RetryPolicy, RetryPolicyBuilder, Setting};
use crate::telemetry::Name;

/// The timing of [`poll_until`](crate::poll_until) and [`Watch`](crate::Watch).
///
/// By default the interval starts at 1 s and doubles up to 30 s, and the deadline is 10 minutes.
/// Up to a tenth of the first interval is added at random. With the `http` feature it
/// deserializes from the builder's names, as a [`RetryPolicy`] does.
///
/// ```
/// use retry_runtime::PollPolicy;
///
/// let patient = PollPolicy::builder().interval_ms(5000).deadline_ms(3_600_000).build()?;
/// # Ok::<(), retry_runtime::PolicyError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollPolicy {
    /// The deadline, and the intervals, which grow as a retry's backoff does.
    pub(super) backoff: RetryPolicy,
    pub(super) name: Option<&'static str>,
}

/// Builds a [`PollPolicy`], in a constant if you like.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PollPolicyBuilder {
    interval_ms: u64,
    max_interval_ms: Option<u64>,
    deadline_ms: u64,
    name: Option<&'static str>,
}

impl PollPolicy {
    /// Starts from the defaults.
    pub const fn builder() -> PollPolicyBuilder {
        PollPolicyBuilder {
            interval_ms: 1000,
            max_interval_ms: None,
            deadline_ms: 600_000,
            name: None,
        }
    }

    pub(super) fn deadline_from_now(&self) -> Instant {
        let own = Instant::now() + self.backoff.deadline().unwrap_or_default();
        frame::deadline().map_or(own, |inherited| inherited.min(own))
    }

    pub(super) fn name_or(&self, default: &'static str) -> Name {
        Name::Given(self.name.unwrap_or(default))
    }
}

impl Default for PollPolicy {
    fn default() -> Self {
        const { Self::builder().build_unchecked() }
    }
}

impl PollPolicyBuilder {
    /// The first interval, at least 1. The default is 1000.
    pub const fn interval_ms(mut self, ms: u64) -> Self {
        self.interval_ms = ms;
        self
    }

    /// The longest interval. The default is 30 times the first.
    pub const fn max_interval_ms(mut self, ms: u64) -> Self {
        self.max_interval_ms = Some(ms);
        self
    }

    /// Bounds all of a `poll_until`, or one poll of a `Watch`. The default is 600,000.
    pub const fn deadline_ms(mut self, ms: u64) -> Self {
        self.deadline_ms = ms;
        self
    }

    /// The name in events and metrics. The default is `poll_until` or `watch`.
    pub const fn name(mut self, name: &'static str) -> Self {
        self.name = Some(name);
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// If a duration is 0 or above 2,147,483,647 ms, or the first interval is above the longest.
    pub const fn build(self) -> Result<PollPolicy, PolicyError> {
        let message = "write `interval_ms` and `max_interval_ms` from 1 to 2_147_483_647, with `interval_ms` the lower";
        match self.backoff().build() {
            Ok(_) if self.interval_ms > 0 => Ok(self.build_unchecked()),
            Err(error) if matches!(error.setting, Setting::DeadlineMs) => Err(error),
            _ => Err(PolicyError { setting: Setting::BaseDelayMs, message }),
        }
    }

    const fn build_unchecked(self) -> PollPolicy {
        PollPolicy { backoff: self.backoff().build_unchecked(), name: self.name }
    }

    /// The intervals as a retry policy. `max_attempts(1)` turns off the rule that the deadline must
    /// outlast the first wait.
    const fn backoff(self) -> RetryPolicyBuilder {
        let max = match self.max_interval_ms {
            Some(max) => max,
            None if self.interval_ms > LONGEST_MS / 30 => LONGEST_MS,
            None => self.interval_ms * 30,
        };
        let builder = RetryPolicy::builder().max_attempts(1).deadline_ms(self.deadline_ms);
        builder.base_delay_ms(self.interval_ms).max_delay_ms(max)
    }
}
