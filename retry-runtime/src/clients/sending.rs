//! The two ways to send a reqwest request: `send_ksef()` and `adapter.send`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::adapter::Adapter;
use crate::error::{KsefApiError, KsefResponse};
use crate::request::LONGEST_BODY;

pub(super) type Running = Pin<Box<dyn Future<Output = Result<KsefResponse, KsefApiError>> + Send>>;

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
    ) -> impl Future<Output = Result<KsefResponse, KsefApiError>> + Send + 'static {
        self.start(None, max_bytes, None)
    }
}

pub trait Sealed: Unpin {
    /// An adapter has its own `max_bytes`. Boxed, so that it does not swell the caller's future.
    fn start(self, adapter: Option<Adapter>, max_bytes: usize, idempotent: Option<bool>)
    -> Running;
}

impl Adapter {
    /// Sends a `reqwest::RequestBuilder` under the adapter's settings, and reads the whole body.
    ///
    /// ```
    /// use retry_runtime::{Adapter, KsefApiError};
    /// # #[cfg(not(feature = "reqwest"))] use reqwest_012 as reqwest;
    ///
    /// async fn text(adapter: &Adapter, http: &reqwest::Client, url: &str) -> Result<String, KsefApiError> {
    ///     adapter.send(http.get(url)).await?.text()
    /// }
    /// ```
    ///
    /// The future fails as [`send_ksef`](SendKsef::send_ksef) does, and also with a refusal by a
    /// limiter or the breaker, a timeout, or the error of the token source.
    pub fn send<R: SendKsef>(&self, request: R) -> Sending<R> {
        Sending { waiting: Some((self.clone(), request)), idempotent: None, running: None }
    }
}

/// The future of [`Adapter::send`].
#[must_use = "futures do nothing unless awaited"]
pub struct Sending<R> {
    waiting: Option<(Adapter, R)>,
    idempotent: Option<bool>,
    running: Option<Running>,
}

impl<R> Sending<R> {
    /// `true` vouches that this request is safe to repeat. `false` makes even a GET a write.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.idempotent = Some(idempotent);
        self
    }
}

impl<R: SendKsef> Future for Sending<R> {
    type Output = Result<KsefResponse, KsefApiError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((adapter, request)) = self.waiting.take() {
            self.running = Some(request.start(Some(adapter), LONGEST_BODY, self.idempotent));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(cx))
    }
}

impl<R> fmt::Debug for Sending<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
