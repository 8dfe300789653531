//! One request over loopback, with its body read, through each client.
//!
//! The server runs on the client's thread and does the same for all, so it cancels out.

use std::future::ready;
use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use governor::DefaultDirectRateLimiter;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use reqwest::Method;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use retry_runtime::{
    AccessToken, Adapter, AdapterService, Group, KsefLimiters, Quota, RateLimits, SendKsef,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tower::{Layer, Service};

const TOKEN: &str = "an-access-token";
/// Never reached.
const LIMIT: u32 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub enum Client {
    /// No token, no timeout, no limits.
    Plain,
    SendKsef,
    ReqwestRetry,
    /// This and the rest, but for the plain ones, have three windows, a token and a timeout.
    PeerStack,
    Adapter,
    Middleware,
    Plain012,
    Adapter012,
    PlainHyper,
    Layer,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Get,
    /// A POST that is safe to repeat.
    Query,
    /// With a body of so many bytes.
    Write(usize),
}

type Hyper = legacy::Client<HttpConnector, Full<Bytes>>;

pub struct Bench {
    runtime: Runtime,
    client: Client,
    method: Method,
    url: String,
    body: Option<Bytes>,
    http: reqwest::Client,
    http_012: reqwest_012::Client,
    hyper: Hyper,
    adapter: Adapter,
    layer: AdapterService<Hyper>,
    middleware: ClientWithMiddleware,
    with_retry: ClientWithMiddleware,
    governors: [DefaultDirectRateLimiter; 3],
}

/// Starts a server that answers everything with a small 200, and returns its base URL.
async fn serve() -> String {
    const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\
        date: Fri, 01 Jan 2027 00:00:00 GMT\r\ncontent-length: 23\r\n\r\n{\"referenceNumber\":\"1\"}";

    async fn answer(mut socket: TcpStream) -> std::io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = socket.read(&mut buffer).await? {
            // A GET comes in one piece, and every body ends in its only brace.
            if buffer.starts_with(b"GET") || buffer[read - 1] == b'}' {
                socket.write_all(ANSWER).await?;
            }
        }
        Ok(())
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v2", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer(socket));
        }
    });
    url
}

/// An adapter with a token, and three windows for each group.
fn adapter(base: &str) -> Adapter {
    let (limiters, quota) = (
        KsefLimiters::new().context("a"),
        Quota::new().per_second(LIMIT).per_minute(LIMIT).per_hour(LIMIT),
    );
    for group in [Group::InvoiceDownload, Group::InvoiceMetadata, Group::InvoiceSend] {
        limiters.update(&RateLimits::default().with(group, quota.clone()));
    }
    let token = || ready(Ok(AccessToken::new(TOKEN).valid_for(Duration::from_secs(900))));
    Adapter::ksef(base, limiters).unwrap().token_source(token)
}

impl Bench {
    /// With the connection already open.
    pub fn new(client: Client, request: Request) -> Self {
        let runtime = crate::runtime();
        let base = runtime.block_on(serve());
        let (method, path, bytes) = match request {
            Request::Get => {
                (Method::GET, "/invoices/ksef/5213456784-20261001-000000000000-00", None)
            }
            Request::Query => (Method::POST, "/invoices/query/metadata", Some(100)),
            Request::Write(bytes) => {
                (Method::POST, "/sessions/online/20261001-SO-00/invoices", Some(bytes))
            }
        };
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let hyper = legacy::Client::builder(TokioExecutor::new()).build_http();
        let adapter = adapter(&base);
        let backoff = ExponentialBackoff::builder().build_with_max_retries(2);
        let retry = RetryTransientMiddleware::new_with_policy(backoff);
        let quotas =
            [governor::Quota::per_second, governor::Quota::per_minute, governor::Quota::per_hour];
        let limit = NonZeroU32::new(LIMIT / 2).unwrap();
        let bench = Self {
            runtime,
            client,
            method,
            url: format!("{base}{path}"),
            body: bytes.map(|bytes| (" ".repeat(bytes - 1) + "}").into()),
            http_012: reqwest_012::Client::builder().no_proxy().build().unwrap(),
            layer: adapter.layer(hyper.clone()),
            middleware: ClientBuilder::new(http.clone()).with(adapter.clone()).build(),
            with_retry: ClientBuilder::new(http.clone()).with(retry).build(),
            governors: quotas.map(|quota| governor::RateLimiter::direct(quota(limit))),
            http,
            hyper,
            adapter,
        };
        bench.send(10);
        bench
    }

    pub fn send(&self, count: u32) {
        macro_rules! build {
            ($client:expr) => {{
                let builder = $client.request(self.method.clone(), &self.url);
                match &self.body {
                    Some(body) => builder.body(body.clone()),
                    None => builder,
                }
            }};
        }
        macro_rules! read {
            ($builder:expr) => {
                $builder.send().await.unwrap().bytes().await.unwrap()
            };
        }
        macro_rules! repeat {
            ($send:expr) => {
                self.runtime.block_on(async {
                    for _ in 0..count {
                        assert_eq!(black_box::<Bytes>($send).len(), 23);
                    }
                })
            };
        }
        let for_hyper = || {
            let request = http::Request::builder().method(self.method.clone()).uri(&self.url);
            request.body(Full::new(self.body.clone().unwrap_or_default())).unwrap()
        };
        let (adapter, mut layer) = (&self.adapter, self.layer.clone());
        match self.client {
            Client::Plain => repeat!(read!(build!(self.http))),
            Client::SendKsef => repeat!(build!(self.http).send_ksef().await.unwrap().into_bytes()),
            Client::ReqwestRetry => repeat!(read!(build!(self.with_retry))),
            Client::PeerStack => repeat!({
                for governor in &self.governors {
                    governor.until_ready().await;
                }
                read!(build!(self.with_retry).bearer_auth(TOKEN).timeout(Duration::from_secs(100)))
            }),
            Client::Adapter => repeat!(adapter.send(build!(self.http)).await.unwrap().into_bytes()),
            Client::Middleware => repeat!(read!(build!(self.middleware))),
            Client::Plain012 => repeat!(read!(build!(self.http_012))),
            Client::Adapter012 => {
                repeat!(adapter.send(build!(self.http_012)).await.unwrap().into_bytes())
            }
            Client::PlainHyper => {
                repeat!(
                    self.hyper
                        .request(for_hyper())
                        .await
                        .unwrap()
                        .collect()
                        .await
                        .unwrap()
                        .to_bytes()
                );
            }
            Client::Layer => {
                repeat!(layer.call(for_hyper()).await.unwrap().collect().await.unwrap().to_bytes());
            }
        }
    }
}
