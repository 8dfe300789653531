use super::sending::Running;
use crate::adapter::Adapter;
use crate::error::{KsefApiError, KsefResponse};
use crate::request::LONGEST_BODY;

/// Sends a reqwest request so that a retrying call knows what it was and what became of it.
///
/// GET, HEAD, OPTIONS, KSeF's queries, logins and session closes, and the upload of a batch part
/// are safe to repeat. Any other request is a write, which is never sent again once it may have
/// reached the server. Inside a call that has made progress, a request that fails is retried by
/// itself, so that a loop goes on from where it was.
///
/// ```
/// use retry_runtime::{KsefApiError, SendKsef, ksef_retry};
/// # #[cfg(not(feature = "reqwest"))] use reqwest_012 as reqwest;
///
/// #[ksef_retry(max_attempts = 5, attempt_timeout_ms = 30_000)]
/// async fn invoice(http: &reqwest::Client, url: &str) -> Result<String, KsefApiError> {
///     http.get(url).send_ksef().await?.text()
/// }
/// ```
pub trait SendKsef: Sized + Sealed {
    /// Sends the request and reads the whole body, up to 256 MiB.
    ///
    /// # Errors
    ///
    /// Any status but 2xx, [decoded](KsefApiError::from_response); a page of KSeF's firewall; a
    /// request that cannot be built or sent; a body that is cut short or too large.
    fn send_ksef(
        self,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static {
        self.send_ksef_with_limit(LONGEST_BODY)
    }

    /// Like [`send_ksef`](Self::send_ksef), for a body of up to `max_bytes`.
    ///
    /// # Errors
    ///
    /// As for `send_ksef`.
    fn send_ksef_with_limit(
        self,
        max_bytes: usize,
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static;
}

pub trait Sealed: Unpin {
    fn send_through(self, adapter: Adapter, idempotent: Option<bool>) -> Running;
}
