//! The library's one error type, and what an error means for a retry.

mod cause;
mod delivery;
mod display;
mod failure;
pub(crate) mod hidden_write;
mod kind;
mod report;
#[cfg(feature = "http")]
mod response;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::sync::MutexGuard;
use std::time::Duration;

use crate::text::Masker;

pub(crate) use cause::{Cause, Facts, History, Verdict, chain};
pub(crate) use delivery::Delivery;
pub use failure::{Classify, Failure};
pub use kind::ErrorKind;
pub(crate) use report::{Report, Veto};
#[cfg(feature = "http")]
pub use response::KsefResponse;

/// A failed call to KSeF or another HTTP API.
///
/// `Display` is one line with the status, code, message and request id. Neither it, `Debug` nor
/// the `source()` chain shows a URL, a header, a token or a raw body. The readers return the
/// server's text as it came.
///
/// ```
/// use retry_runtime::{ErrorKind, KsefApiError};
///
/// let error = KsefApiError::http(400, "Invalid date").with_detail_code(21405);
/// assert_eq!(error.kind(), ErrorKind::Client);
/// assert_eq!(error.to_string(), "HTTP 400 [21405]: Invalid date");
/// ```
pub struct KsefApiError(Cause);

impl KsefApiError {
    /// An HTTP error. The status decides the [`kind`](Self::kind).
    pub fn http(status: u16, message: impl Into<String>) -> Self {
        let mut error =
            Self::new(ErrorKind::of_status(status), Delivery::of_status(status), message);
        error.facts_mut().status = Some(status);
        error
    }

    /// A 429 with a `Retry-After`.
    #[must_use]
    pub fn rate_limited(retry_after: Duration) -> Self {
        Self::http(429, "Too Many Requests").with_retry_after(retry_after)
    }

    /// A failed login.
    pub fn auth(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Auth, Delivery::Unrelated, message)
    }

    /// A failure found inside a successful response, such as `QUERY_TRUNCATED`.
    pub fn business(code: impl Display, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Business, Delivery::Unrelated, message).with_detail_code(code)
    }

    /// Sets the id under which the server knows the request.
    #[must_use]
    pub fn with_request_id(mut self, id: impl Into<String>) -> Self {
        self.facts_mut().request_id = Some(id.into());
        self
    }

    /// Sets the API's own code for the error, a number or a word.
    #[must_use]
    pub fn with_detail_code(mut self, code: impl Display) -> Self {
        self.facts_mut().detail_code = Some(code.to_string());
        self
    }

    /// Sets how long the server asked the client to wait.
    #[must_use]
    pub fn with_retry_after(mut self, wait: Duration) -> Self {
        self.facts_mut().retry_after = Some(wait);
        self
    }

    /// Attaches a value for the code that handles the error. The value is never printed.
    #[must_use]
    pub fn with_context(mut self, key: impl Into<String>, value: impl Display) -> Self {
        self.facts_mut().context.insert(key.into(), value.to_string());
        self
    }

    /// What went wrong.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.facts().kind
    }

    /// The server's description, or else the status's name or the local cause.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.0.facts().message
    }

    /// The HTTP status, if there was a response. Never a code from inside a body.
    #[must_use]
    pub fn status_code(&self) -> Option<u16> {
        self.0.facts().status
    }

    /// The id to quote to the API's support.
    #[must_use]
    pub fn request_id(&self) -> Option<&str> {
        self.0.facts().request_id.as_deref()
    }

    /// The API's own code, such as `21165` or `AUTH_FAILED`.
    #[must_use]
    pub fn detail_code(&self) -> Option<&str> {
        self.0.facts().detail_code.as_deref()
    }

    /// The server's further explanations, and any errors after the first.
    #[must_use]
    pub fn details(&self) -> &[String] {
        &self.0.facts().details
    }

    /// How long the server, a limiter or a breaker asked to wait. Never capped.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.facts().retry_after
    }

    /// The values from [`with_context`](Self::with_context), and a status's `extensions`.
    #[must_use]
    pub fn context(&self) -> &BTreeMap<String, String> {
        &self.0.facts().context
    }

    /// How many attempts the call made: 0 if it ended before the first, 1 outside any call.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.history().attempts
    }

    /// Whether the server may have acted on the call: in some attempt a write was accepted, or a
    /// request ended in a 5xx, a timeout or a lost connection. If so, look before sending again.
    #[must_use]
    pub fn maybe_processed(&self) -> bool {
        self.history().maybe_processed
    }

    /// The response behind the error, for decoding it yourself. Its body is empty if an error
    /// response's was cut short or longer than 1 MiB.
    #[cfg(feature = "http")]
    #[must_use]
    pub fn response(&self) -> Option<&KsefResponse> {
        self.0.facts().response.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, delivery: Delivery, message: impl Into<String>) -> Self {
        Self(Cause::new(Facts {
            kind,
            delivery,
            message: message.into(),
            status: None,
            request_id: None,
            detail_code: None,
            details: Vec::new(),
            retry_after: None,
            context: BTreeMap::new(),
            #[cfg(feature = "http")]
            response: None,
            unprinted: Masker::default(),
            verdict: None,
        }))
    }

    /// Says that it comes from a write that may have taken effect. That stops a retry even in an
    /// attempt that never polled the write, because it ran in another task.
    pub(crate) fn of_write(self) -> Self {
        self.history().from_write = true;
        self.history().maybe_processed = true;
        self
    }

    /// The same failure, as that of a request which it kept from being sent.
    pub(crate) fn unsent(mut self) -> Self {
        let facts = self.facts_mut();
        if facts.delivery != Delivery::HeldBack {
            facts.delivery = Delivery::NotSent;
        }
        self.history().from_write = false;
        self.history().maybe_processed = false;
        self
    }

    pub(crate) fn facts_mut(&mut self) -> &mut Facts {
        self.0.facts_mut()
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        self.0.history()
    }
}

impl Clone for KsefApiError {
    fn clone(&self) -> Self {
        self.0.to_error()
    }
}

impl Error for KsefApiError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}
