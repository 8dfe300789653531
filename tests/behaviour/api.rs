//! A stand-in with a client, and calls around a closure, for the tests that use real sockets.

use ksef_stand_in::StandIn;
use reqwest::{Method, RequestBuilder};
use retry_runtime::{SendKsef, ksef_retry};
use serde_json::{Value, json};

use crate::Result;
use crate::support::client_for;

pub struct Api {
    pub ksef: StandIn,
    pub http: reqwest::Client,
    since: jiff::Timestamp,
}

impl Api {
    pub async fn start() -> Self {
        let ksef = StandIn::unlimited().await;
        ksef.set_invoices(30);
        let since = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(48);
        Self { http: client_for(&ksef), ksef, since }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.ksef.url())).body("{}")
    }

    /// Opens a session, which is a write.
    pub async fn write(&self) -> Result {
        self.request(Method::POST, "/sessions/online").send_ksef().await.map(drop)
    }

    pub async fn read(&self) -> Result {
        self.request(Method::GET, "/rate-limits").send_ksef().await.map(drop)
    }

    pub async fn download(&self, name: &str) -> Result {
        let path = format!("/invoices/ksef/5213456784-{name}");
        self.request(Method::GET, &path).send_ksef().await.map(drop)
    }

    /// Ten of the 30 invoices, and whether there are more.
    pub async fn page(&self, number: usize) -> Result<(Vec<Value>, bool)> {
        let range = json!({"dateType": "PermanentStorage", "from": self.since});
        let filter = json!({"subjectType": "Subject2", "dateRange": range});
        let url = format!("{}/invoices/query/metadata?pageOffset={number}", self.ksef.url());
        let page: Value = self.http.post(url).json(&filter).send_ksef().await?.json()?;
        Ok((page["invoices"].as_array().unwrap().clone(), page["hasMore"] == true))
    }

    pub fn seen(&self, part: &str) -> usize {
        self.ksef.seen(part).len()
    }

    pub fn writes(&self) -> usize {
        self.seen("/sessions/online")
    }
}

#[ksef_retry(base_delay_ms = 1)]
pub async fn retried<T>(body: impl AsyncFn() -> Result<T>) -> Result<T> {
    body().await
}

#[ksef_retry(base_delay_ms = 1, idempotent = true)]
pub async fn vouched(body: impl AsyncFn() -> Result) -> Result {
    body().await
}

/// The `attempts()` and `maybe_processed()` of a call that fails.
pub async fn outcome<T>(call: impl Future<Output = Result<T>>) -> (u32, bool) {
    let error = call.await.err().expect("the call should fail");
    (error.attempts(), error.maybe_processed())
}
