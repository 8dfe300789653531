use super::sending::Running;
use crate::adapter::Adapter;
use crate::error::{KsefApiError, KsefResponse};
use crate::request::LONGEST_BODY;

/// Sends a reqwest request so that a retrying call knows what it was and what became of it.
///
/// It has no settings and no timeout of its own, so the request is retried only inside an annotated
/// function or `with_http_retry`. Once that call has made progress, a request that fails is retried
/// alone, so that a loop goes on from where it was.
///
/// GET, HEAD, OPTIONS, KSeF's queries, logins and session closes, and the upload of a batch part
/// are safe to repeat. Any other request is a write. Once a write may have reached the server it is
/// not sent again, unless the call has `idempotent = true`.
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
