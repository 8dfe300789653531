//! One way to send through any of the four clients.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use ksef_stand_in::StandIn;
use retry_runtime::{AccessToken, Adapter, Group, KsefApiError, KsefLimiters, Quota, RateLimits};
use tower::{Layer, ServiceExt};

use crate::Result;
use crate::later::Later;
use crate::support::quick;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    Reqwest013,
    Reqwest012,
    Middleware,
    Tower,
}

#[derive(Clone)]
pub struct Client {
    pub via: Via,
    pub adapter: Adapter,
    /// Stands after the middleware or the layer.
    pub later: Later,
    v013: reqwest::Client,
    v012: reqwest_012::Client,
    hyper: hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>,
}

impl Client {
    pub fn new(via: Via, adapter: Adapter) -> Self {
        let one_hop = reqwest_012::redirect::Policy::limited(1);
        Self {
            via,
            adapter,
            later: Later::default(),
            v013: reqwest::Client::builder().no_proxy().build().unwrap(),
            v012: reqwest_012::Client::builder().no_proxy().redirect(one_hop).build().unwrap(),
            hyper: hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http(),
        }
    }

    pub fn with(&self, change: impl FnOnce(Adapter) -> Adapter) -> Self {
        Self { adapter: change(self.adapter.clone()), ..self.clone() }
    }

    pub async fn get(&self, url: impl AsRef<str>) -> Result<Bytes> {
        self.send(Request::get(url.as_ref()).body(Bytes::new()).unwrap()).await
    }

    pub async fn post(&self, url: impl AsRef<str>, body: &serde_json::Value) -> Result<Bytes> {
        let request = Request::builder().method(Method::POST).uri(url.as_ref());
        self.send(
            request
                .header("content-type", "application/json")
                .body(body.to_string().into())
                .unwrap(),
        )
        .await
    }

    /// The body of a 2xx. For a middleware or a layer, any other response is decoded here.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Bytes> {
        let adapter = self.adapter.clone();
        let (head, body) = match self.via {
            Via::Reqwest013 => {
                let builder = reqwest::RequestBuilder::from_parts(
                    self.v013.clone(),
                    request.try_into().unwrap(),
                );
                return Ok(adapter.send(builder).await?.into_bytes());
            }
            Via::Reqwest012 => {
                let builder = reqwest_012::RequestBuilder::from_parts(
                    self.v012.clone(),
                    request.try_into().unwrap(),
                );
                return Ok(adapter.send(builder).await?.into_bytes());
            }
            Via::Middleware => {
                let client = reqwest_middleware::ClientBuilder::new(self.v013.clone())
                    .with(adapter)
                    .with(self.later.clone())
                    .build();
                let (head, body) =
                    http::Response::from(client.execute(request.try_into().unwrap()).await?)
                        .into_parts();
                (head, body.collect().await.map_err(KsefApiError::from))
            }
            Via::Tower => {
                let service = adapter.layer(self.later.around(self.hyper.clone()));
                let response = service.oneshot(request.map(Full::new)).boxed().await?;
                let (head, body) = response.into_parts();
                (head, body.collect().await)
            }
        };
        let body = body.map(http_body_util::Collected::to_bytes);
        if head.status.is_success() {
            return body;
        }
        Err(KsefApiError::from_response(head.status, &head.headers, &body.unwrap_or_default()))
    }
}

/// A stand-in, and a client that gets its tokens from it and retries without delay.
pub struct Setup {
    pub ksef: Arc<StandIn>,
    pub client: Client,
    pub limiters: retry_runtime::ContextLimiters,
    fetches: Arc<AtomicU32>,
}

impl Setup {
    pub async fn start(via: Via) -> Self {
        let (ksef, fetches) = (Arc::new(StandIn::unlimited().await), Arc::new(AtomicU32::new(0)));
        let limiters = KsefLimiters::new().context("a");
        let lifted =
            [Group::InvoiceSend, Group::InvoiceDownload, Group::Other, Group::OnlineSession];
        limiters.update(
            &lifted.into_iter().fold(RateLimits::default(), |all, it| all.with(it, Quota::new())),
        );
        let (server, count) = (ksef.clone(), fetches.clone());
        let adapter = Adapter::ksef(ksef.url(), limiters.clone())
            .unwrap()
            .policy(quick())
            .token_source(move || {
                count.fetch_add(1, Ordering::Relaxed);
                std::future::ready(Ok(AccessToken::new(server.access_token())))
            });
        Self { ksef, client: Client::new(via, adapter), limiters, fetches }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.ksef.url())
    }

    pub async fn download(&self, name: &str) -> Result<Bytes> {
        self.client.get(self.url(&format!("/invoices/ksef/5213456784-{name}"))).await
    }

    /// Opens a session, which is a write.
    pub async fn write(&self) -> Result<Bytes> {
        self.client.post(self.url("/sessions/online"), &serde_json::json!({})).await
    }

    pub fn seen(&self, part: &str) -> usize {
        self.ksef.seen(part).len()
    }

    pub fn fetches(&self) -> u32 {
        self.fetches.load(Ordering::Relaxed)
    }
}
