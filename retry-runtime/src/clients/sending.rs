//! `adapter.send`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::send_ksef::SendKsef;
use crate::adapter::Adapter;
use crate::error::{KsefApiError, KsefResponse};

pub(super) type Running = Pin<Box<dyn Future<Output = Result<KsefResponse, KsefApiError>> + Send>>;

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
            self.running = Some(request.send_through(adapter, self.idempotent));
        }
        self.running.as_mut().map_or(Poll::Pending, |running| running.as_mut().poll(cx))
    }
}

impl<R> fmt::Debug for Sending<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
