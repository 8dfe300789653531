//! What an adapter adds to a request. `send_ksef()` adds nothing.

use std::pin::Pin;

use http::HeaderValue;

use crate::budget::RetryBudget;
use crate::call::Retry;
use crate::error::KsefApiError;
use crate::limiter::Limiter;
use crate::plan::Plan;

/// The default limit on a body that is read into memory.
pub(crate) const LONGEST_BODY: usize = 256 << 20;

pub(crate) struct Options<'a> {
    pub(crate) read_mode: ReadMode,
    pub(crate) max_body_bytes: usize,
    pub(crate) budget: Option<&'a RetryBudget>,
    /// The adapter's plan, used when no call encloses the request. `None` for `send_ksef()`.
    pub(crate) plan: Option<&'a Plan>,
    pub(crate) name: &'static str,
    pub(crate) tokens: Option<&'a dyn Tokens>,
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

pub(crate) trait Tokens: Sync {
    /// The token to send now, unless it has to be renewed. `awaited` is what `renew` last gave.
    fn current(&self, awaited: Option<u64>) -> Option<Bearer>;

    /// Waits for a new token, and gives its number.
    fn renew(&self) -> Pin<Box<dyn Future<Output = Result<u64, KsefApiError>> + Send + '_>>;

    /// The limiter for which the running fetch is waiting.
    fn wanted(&self) -> Option<Limiter>;

    /// The server has refused the token with this number. Says whether another is worth a try, which
    /// it is not after a request's second 401 in a row.
    fn reject(&self, number: u64, is_second: bool) -> bool;

    /// Drops the token if it may have expired unnoticed, and says whether it did.
    fn reject_if_in_doubt(&self) -> bool;
}

#[derive(Clone)]
pub(crate) struct Bearer {
    pub(crate) header: HeaderValue,
    pub(crate) number: u64,
}

impl Options<'_> {
    pub(crate) fn new(read_mode: ReadMode) -> Self {
        Self {
            read_mode,
            max_body_bytes: LONGEST_BODY,
            budget: None,
            plan: None,
            name: "send_ksef",
            tokens: None,
            hooks: None,
        }
    }
}
