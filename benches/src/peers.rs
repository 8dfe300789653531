//! What a careful user of reqwest-retry or tower adds to match an adapter: three windows, a token
//! and a timeout, for each attempt.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::header::{AUTHORIZATION, HeaderValue};
use http::{Extensions, Request, Response};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, Next};
use reqwest_retry::policies::ExponentialBackoff;
use reqwest_retry::{Jitter, RetryTransientMiddleware};
use tokio::time::{Sleep, sleep};

pub const TIMEOUT: Duration = Duration::from_secs(100);
/// Longer than any benchmark, so that a call that fails stays parked.
pub const WAIT: Duration = Duration::from_secs(600);
/// Never reached.
pub const LIMIT: u32 = 1 << 29;

#[derive(Clone)]
pub struct Gate {
    governors: Arc<[DefaultDirectRateLimiter; 3]>,
    pub token: HeaderValue,
}

impl Gate {
    pub fn new(token: &str) -> Self {
        let quotas = [Quota::per_second, Quota::per_minute, Quota::per_hour];
        let limit = NonZeroU32::new(LIMIT).unwrap();
        Self {
            governors: quotas.map(|quota| RateLimiter::direct(quota(limit))).into(),
            token: format!("Bearer {token}").parse().unwrap(),
        }
    }

    pub async fn pass(&self) {
        for governor in &*self.governors {
            governor.until_ready().await;
        }
    }
}

#[async_trait::async_trait]
impl Middleware for Gate {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        self.pass().await;
        request.headers_mut().insert(AUTHORIZATION, self.token.clone());
        *request.timeout_mut() = Some(TIMEOUT);
        next.run(request, extensions).await
    }
}

pub fn reqwest_retry(http: reqwest::Client, gate: Option<Gate>) -> ClientWithMiddleware {
    let backoff = ExponentialBackoff::builder().retry_bounds(WAIT, WAIT).jitter(Jitter::None);
    let retry = RetryTransientMiddleware::new_with_policy(backoff.build_with_max_retries(2));
    gate.into_iter().fold(ClientBuilder::new(http).with(retry), ClientBuilder::with).build()
}

/// A policy for `tower::retry`, with so many retries left.
#[derive(Clone)]
pub struct Retries(pub u32);

impl<B: Clone, R, E> tower::retry::Policy<Request<B>, Response<R>, E> for Retries {
    type Future = Sleep;

    fn retry(&mut self, _: &mut Request<B>, result: &mut Result<Response<R>, E>) -> Option<Sleep> {
        if result.as_ref().is_ok_and(|response| !response.status().is_server_error()) {
            return None;
        }
        self.0 = self.0.checked_sub(1)?;
        Some(sleep(WAIT))
    }

    fn clone_request(&mut self, request: &Request<B>) -> Option<Request<B>> {
        Some(request.clone())
    }
}
