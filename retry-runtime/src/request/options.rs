//! What an adapter adds to a request. `send_ksef()` adds nothing.

use super::token::TokenCache;
use crate::budget::RetryBudget;
use crate::call::Retry;
use crate::error::KsefApiError;
use crate::plan::Plan;
use crate::telemetry::Name;

/// The default limit on a body that is read into memory.
pub(crate) const LONGEST_BODY: usize = 256 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Options<'a> {
    pub(crate) read_mode: ReadMode,
    pub(crate) max_body_bytes: usize,
    pub(crate) budget: Option<&'a RetryBudget>,
    /// The adapter's plan, used when no call encloses the request. `None` for `send_ksef()`.
    pub(crate) plan: Option<&'a Plan>,
    pub(crate) name: Name,
    pub(crate) tokens: Option<&'a TokenCache>,
    pub(crate) hooks: Option<&'a dyn Hooks>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReadMode {
    /// The whole body, which is an error past `max_body_bytes`.
    Whole,
    /// As much as it takes to retry a body that is cut short. The response goes on to the caller
    /// whatever its status, so no enclosing call can be left to retry it.
    Ahead,
}

pub(crate) trait Hooks: Sync {
    /// Applies the adapter's `classify` and `retry_codes`.
    fn judge(&self, error: &mut KsefApiError);

    fn on_retry(&self, error: &KsefApiError, retry: &Retry);
}

impl Options<'_> {
    pub(crate) fn new(read_mode: ReadMode) -> Self {
        Self {
            read_mode,
            max_body_bytes: LONGEST_BODY,
            budget: None,
            plan: None,
            name: Name::Given("send_ksef"),
            tokens: None,
            hooks: None,
        }
    }
}
