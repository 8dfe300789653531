//! One request over loopback, with its body read, through each client.
//!
//! The server runs on the client's thread and does the same for all, so it cancels out.

use std::future::ready;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use reqwest::{Method, RequestBuilder};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use retry_runtime::{
    AccessToken, Adapter, Group, KsefApiError, KsefLimiters, KsefResponse, Quota, RateLimits,
    RetryPolicy, SendKsef, ksef_retry,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceBuilder, ServiceExt};

use crate::peers::{self, Gate, LIMIT, Retries, TIMEOUT, WAIT};

const TOKEN: &str = "an-access-token";
const WAIT_MS: u64 = WAIT.as_millis() as u64;
static REFUSED: AtomicUsize = AtomicUsize::new(0);

/// Every request carries a token.
#[derive(Clone, Copy, Debug)]
pub enum Client {
    /// No timeout and no limits.
    Plain,
    SendKsef,
    SendKsefInACall,
    ReqwestRetry,
    /// This and the rest, but for the plain ones, have three windows and a timeout.
    PeerStack,
    Adapter,
    AdapterInACall,
    Middleware,
    Plain012,
    Adapter012,
    PlainHyper,
    TowerStack,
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
    middleware: ClientWithMiddleware,
    with_retry: ClientWithMiddleware,
    peer_stack: ClientWithMiddleware,
    gate: Gate,
}

/// Starts a server that answers with a small 200, or a 503 for the invoice `down`, and returns its
/// base URL.
async fn serve() -> String {
    const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\
        date: Fri, 01 Jan 2027 00:00:00 GMT\r\ncontent-length: 23\r\n\r\n{\"referenceNumber\":\"1\"}";
    const REFUSAL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
        date: Fri, 01 Jan 2027 00:00:00 GMT\r\ncontent-length: 23\r\n\r\n{\"title\":\"Unavailable\"}";

    async fn answer(mut socket: TcpStream) -> std::io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let read @ 1.. = socket.read(&mut buffer).await? {
            // A GET comes in one piece, and every body ends in its only brace.
            if buffer.starts_with(b"GET /v2/invoices/ksef/down") {
                socket.write_all(REFUSAL).await?;
                REFUSED.fetch_add(1, Relaxed);
            } else if buffer.starts_with(b"GET") || buffer[read - 1] == b'}' {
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
    let policy = RetryPolicy::builder().base_delay_ms(WAIT_MS).max_delay_ms(WAIT_MS).build();
    Adapter::ksef(base, limiters).unwrap().token_source(token).policy(policy.unwrap())
}

#[ksef_retry(base_delay_ms = WAIT_MS, max_delay_ms = WAIT_MS)]
async fn in_a_call<F>(send: &impl Fn() -> F) -> Result<KsefResponse, KsefApiError>
where
    F: Future<Output = Result<KsefResponse, KsefApiError>>,
{
    send().await
}

/// The sizes of the futures of functions that join three `send_ksef()`, and three `adapter.send`.
pub fn sizes_of_three_joined() -> [usize; 2] {
    async fn join<F: Future>(get: impl Fn() -> RequestBuilder, send: impl Fn(RequestBuilder) -> F) {
        futures_util::future::join3(send(get()), send(get()), send(get())).await;
    }
    let (http, adapter) = (reqwest::Client::new(), adapter("http://127.0.0.1"));
    let get = || http.get("http://127.0.0.1");
    [size_of_val(&join(get, SendKsef::send_ksef)), size_of_val(&join(get, |it| adapter.send(it)))]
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
        let gate = Gate::new(TOKEN);
        let bench = Self {
            runtime,
            client,
            method,
            url: format!("{base}{path}"),
            body: bytes.map(|bytes| (" ".repeat(bytes - 1) + "}").into()),
            http_012: reqwest_012::Client::builder()
                .no_proxy()
                .redirect(reqwest_012::redirect::Policy::none())
                .build()
                .unwrap(),
            middleware: ClientBuilder::new(http.clone()).with(adapter.clone()).build(),
            with_retry: peers::reqwest_retry(http.clone(), None),
            peer_stack: peers::reqwest_retry(http.clone(), Some(gate.clone())),
            gate,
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
        macro_rules! whole {
            ($sending:expr) => {
                $sending.await.unwrap().into_bytes()
            };
        }
        macro_rules! collect {
            ($sending:expr) => {
                $sending.await.unwrap().collect().await.unwrap().to_bytes()
            };
        }
        let Self { adapter, gate, .. } = self;
        macro_rules! with_token {
            ($client:expr) => {
                build!($client).header(AUTHORIZATION, gate.token.clone())
            };
        }
        let for_hyper = || {
            let request = http::Request::builder().method(self.method.clone()).uri(&self.url);
            request.body(Full::new(self.body.clone().unwrap_or_default())).unwrap()
        };
        let token = gate.token.clone();
        let add_token = move |mut request: http::Request<_>| {
            request.headers_mut().insert(AUTHORIZATION, token.clone());
            request
        };
        let stack = ServiceBuilder::new().retry(Retries(2)).timeout(TIMEOUT);
        let mut stack = stack.map_request(add_token.clone()).service(self.hyper.clone());
        let mut layer = adapter.layer(self.hyper.clone());
        match self.client {
            Client::Plain => repeat!(read!(with_token!(self.http))),
            Client::SendKsef => repeat!(whole!(with_token!(self.http).send_ksef())),
            Client::SendKsefInACall => {
                repeat!(whole!(in_a_call(&|| with_token!(self.http).send_ksef())));
            }
            Client::ReqwestRetry => repeat!(read!(with_token!(self.with_retry))),
            Client::PeerStack => repeat!(read!(build!(self.peer_stack))),
            Client::Adapter => repeat!(whole!(adapter.send(build!(self.http)))),
            Client::AdapterInACall => {
                repeat!(whole!(in_a_call(&|| adapter.send(build!(self.http)))))
            }
            Client::Middleware => repeat!(read!(build!(self.middleware))),
            Client::Plain012 => repeat!(read!(with_token!(self.http_012))),
            Client::Adapter012 => repeat!(whole!(adapter.send(build!(self.http_012)))),
            Client::PlainHyper => repeat!(collect!(self.hyper.request(add_token(for_hyper())))),
            Client::TowerStack => repeat!({
                gate.pass().await;
                collect!(stack.ready().await.unwrap().call(for_hyper()))
            }),
            Client::Layer => repeat!(collect!(layer.call(for_hyper()))),
        }
    }

    /// Starts tasks, one after another, that each get a 503 and wait for their retry.
    pub fn park(&self, count: usize) {
        let url = self.url.rsplit_once('/').unwrap().0.to_owned() + "/down";
        let url: &'static str = url.leak();
        self.runtime.block_on(async {
            for _ in 0..count {
                let (http, adapter) = (self.http.clone(), self.adapter.clone());
                let refused = REFUSED.load(Relaxed);
                match self.client {
                    Client::PeerStack => drop(tokio::spawn(self.peer_stack.get(url).send())),
                    Client::Middleware => drop(tokio::spawn(self.middleware.get(url).send())),
                    Client::Adapter => drop(tokio::spawn(adapter.send(http.get(url)))),
                    Client::AdapterInACall => drop(tokio::spawn(async move {
                        in_a_call(&|| adapter.send(http.get(url))).await
                    })),
                    other => panic!("{other:?} is not measured"),
                }
                // The sleep also lets the connection go back to the pool.
                while REFUSED.load(Relaxed) == refused {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
        });
    }
}
