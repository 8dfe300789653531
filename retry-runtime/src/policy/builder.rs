//! The rules for a policy's values. The attribute, the builder and serde all go through here.

use super::{Jitter, PolicyError, RetryPolicy, Setting};

/// The most that any duration can be set to.
pub(crate) const LONGEST_MS: u64 = i32::MAX as u64;
const DEFAULT_BASE_DELAY_MS: u64 = 1000;

/// Builds a [`RetryPolicy`], in a constant if you like.
///
/// Each method is named after an option of [`ksef_retry`](crate::ksef_retry). Durations go up to
/// 2,147,483,647 ms.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RetryPolicyBuilder {
    max_attempts: u32,
    base_delay_ms: Option<u64>,
    backoff_factor: f64,
    max_delay_ms: u64,
    max_retry_after_ms: u64,
    jitter_ms: Option<u64>,
    full_jitter: bool,
    deadline_ms: Option<u64>,
    attempt_timeout_ms: Option<u64>,
}

macro_rules! require {
    ($holds:expr, $blamed:ident, $message:expr) => {
        let holds: bool = $holds;
        if !holds {
            return Err(PolicyError { setting: Setting::$blamed, message: $message });
        }
    };
}

macro_rules! require_in_range {
    ($($blamed:ident $name:literal $ms:expr;)*) => {$(
        require!(
            $ms <= LONGEST_MS,
            $blamed,
            concat!("`", $name, "` is too large; write at most 2_147_483_647 (about 24 days)")
        );
    )*};
}

impl RetryPolicyBuilder {
    pub(super) const DEFAULT: Self = Self {
        max_attempts: 3,
        base_delay_ms: None,
        backoff_factor: 2.0,
        max_delay_ms: 10_000,
        max_retry_after_ms: 30_000,
        jitter_ms: None,
        full_jitter: false,
        deadline_ms: None,
        attempt_timeout_ms: None,
    };

    /// Attempts in all, the first included. The default is 3.
    pub const fn max_attempts(mut self, attempts: u32) -> Self {
        self.max_attempts = attempts;
        self
    }

    /// The first backoff wait, and the shortest wait after a `Retry-After`. The default is 1000.
    pub const fn base_delay_ms(mut self, ms: u64) -> Self {
        self.base_delay_ms = Some(ms);
        self
    }

    /// What each backoff wait is multiplied by for the next, from 1 to 10. The default is 2.
    pub const fn backoff_factor(mut self, factor: f64) -> Self {
        self.backoff_factor = factor;
        self
    }

    /// The longest backoff wait. The default is 10,000.
    pub const fn max_delay_ms(mut self, ms: u64) -> Self {
        self.max_delay_ms = ms;
        self
    }

    /// The longest wait on a `Retry-After`. The default is 30,000. A call with `limit` waits in
    /// full instead.
    pub const fn max_retry_after_ms(mut self, ms: u64) -> Self {
        self.max_retry_after_ms = ms;
        self
    }

    /// The most that is added at random to a backoff wait. The default is a tenth of the base.
    pub const fn jitter_ms(mut self, ms: u64) -> Self {
        self.jitter_ms = Some(ms);
        self
    }

    /// Draws each backoff wait from zero to its full length, which spreads out a large fleet.
    pub const fn full_jitter(mut self, full: bool) -> Self {
        self.full_jitter = full;
        self
    }

    /// Bounds the whole call: attempts, waits and queueing. The default is no bound.
    pub const fn deadline_ms(mut self, ms: u64) -> Self {
        self.deadline_ms = Some(ms);
        self
    }

    /// Bounds each sending, and the time that an attempt spends with none. The default is no bound.
    pub const fn attempt_timeout_ms(mut self, ms: u64) -> Self {
        self.attempt_timeout_ms = Some(ms);
        self
    }

    /// Checks the settings.
    ///
    /// # Errors
    ///
    /// If a value is out of range, or two contradict each other.
    #[inline]
    pub const fn build(self) -> Result<RetryPolicy, PolicyError> {
        match self.validate() {
            Ok(()) => Ok(self.build_unchecked()),
            Err(error) => Err(error),
        }
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "valid values fit")]
    #[inline]
    pub(crate) const fn build_unchecked(&self) -> RetryPolicy {
        let jitter_ms = or(self.jitter_ms, self.base() / 10) as u32;
        RetryPolicy {
            max_attempts: self.max_attempts,
            base_delay_ms: self.base() as u32,
            factor_millionths: (self.backoff_factor * 1e6 + 0.5) as u32,
            max_delay_ms: self.max_delay_ms as u32,
            max_retry_after_ms: self.max_retry_after_ms as u32,
            jitter: if self.full_jitter { Jitter::Full } else { Jitter::UpToMs(jitter_ms) },
            deadline_ms: or(self.deadline_ms, 0) as u32,
            attempt_timeout_ms: or(self.attempt_timeout_ms, 0) as u32,
        }
    }

    #[inline]
    const fn base(&self) -> u64 {
        or(self.base_delay_ms, DEFAULT_BASE_DELAY_MS)
    }

    /// Always blames a setting that was written, so that the attribute has something to underline.
    #[inline]
    const fn validate(&self) -> Result<(), PolicyError> {
        let jitter = or(self.jitter_ms, 0);
        require!(
            self.max_attempts > 0,
            MaxAttempts,
            "`max_attempts` counts the first attempt too; write 1 or more"
        );
        require!(
            self.backoff_factor >= 1.0 && self.backoff_factor <= 10.0,
            BackoffFactor,
            "`backoff_factor` multiplies each wait for the next; write a number from 1 to 10"
        );
        require_in_range! {
            BaseDelayMs "base_delay_ms" self.base();
            MaxDelayMs "max_delay_ms" self.max_delay_ms;
            MaxRetryAfterMs "max_retry_after_ms" self.max_retry_after_ms;
            JitterMs "jitter_ms" jitter;
            DeadlineMs "deadline_ms" or(self.deadline_ms, 0);
            AttemptTimeoutMs "attempt_timeout_ms" or(self.attempt_timeout_ms, 0);
        }
        require!(
            !matches!(self.deadline_ms, Some(0)),
            DeadlineMs,
            "`deadline_ms` of 0 leaves no time for a call; write more, or leave it out for no deadline"
        );
        require!(
            !matches!(self.attempt_timeout_ms, Some(0)),
            AttemptTimeoutMs,
            "`attempt_timeout_ms` of 0 leaves no time for an attempt; write more, or leave it out for no timeout"
        );
        require!(
            or(self.base_delay_ms, 0) <= self.max_delay_ms,
            BaseDelayMs,
            "`base_delay_ms` is above `max_delay_ms` (10000 unless set); lower it or raise `max_delay_ms`"
        );
        require!(
            self.base() <= self.max_delay_ms,
            MaxDelayMs,
            "`max_delay_ms` is below the default `base_delay_ms` of 1000; raise it or set a lower `base_delay_ms`"
        );
        require!(
            !self.full_jitter || jitter == 0,
            JitterMs,
            "`full_jitter` draws the whole wait at random, so `jitter_ms` has no effect; remove one of them"
        );
        if let Some(deadline) = self.deadline_ms {
            require!(
                or(self.attempt_timeout_ms, 0) <= deadline,
                AttemptTimeoutMs,
                "`attempt_timeout_ms` is above `deadline_ms`, so it would never fire; lower it or raise `deadline_ms`"
            );
            require!(
                self.max_attempts == 1 || self.full_jitter || self.base() < deadline,
                DeadlineMs,
                "`deadline_ms` leaves no time for a retry after the first wait; raise it above `base_delay_ms` (1000 unless set), lower that, or write `max_attempts = 1`"
            );
        }
        Ok(())
    }
}

/// `Option::unwrap_or`, which is not `const`.
#[inline]
const fn or(value: Option<u64>, default: u64) -> u64 {
    match value {
        Some(value) => value,
        None => default,
    }
}
