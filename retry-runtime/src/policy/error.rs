use std::fmt;

/// A setting of a policy. Generated code names one to find which option an error should underline.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    MaxAttempts,
    BaseDelayMs,
    BackoffFactor,
    MaxDelayMs,
    MaxRetryAfterMs,
    JitterMs,
    FullJitter,
    DeadlineMs,
    AttemptTimeoutMs,
}

/// Settings that make no sense, alone or together. The message says what to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PolicyError {
    pub(crate) setting: Setting,
    pub(crate) message: &'static str,
}

impl PolicyError {
    /// The same text as `Display`, for a `panic!` in a constant.
    #[must_use]
    pub const fn message(&self) -> &'static str {
        self.message
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message)
    }
}

impl std::error::Error for PolicyError {}
