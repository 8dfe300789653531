//! One request to the stand-in, with its body read, through each client.

use std::hint::black_box;

use ksef_stand_in::{Fault, StandIn};
use reqwest::Method;
use reqwest_middleware::ClientWithMiddleware;
use reqwest_retry::RetryTransientMiddleware;
use reqwest_retry::policies::ExponentialBackoff;
use retry_runtime::SendKsef;
use tokio::runtime::Runtime;

const TOKEN: &str = "an-access-token";

#[derive(Clone, Copy, Debug)]
pub enum Client {
    Plain,
    SendKsef,
    ReqwestRetry,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Get,
    /// A POST that is safe to repeat.
    Query,
    Write,
}

pub struct Bench {
    runtime: Runtime,
    http: reqwest::Client,
    with_retry: ClientWithMiddleware,
    url: String,
}

/// Starts a stand-in on a thread of its own, which answers everything with a small 200.
pub fn serve() -> String {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        crate::runtime().block_on(async {
            let ksef = StandIn::unlimited().await;
            ksef.random_faults(
                0,
                1.0,
                vec![Fault::reply(200, &serde_json::json!({"referenceNumber": "1"}))],
            );
            sender.send(ksef.url().to_owned()).unwrap();
            std::future::pending::<()>().await;
        });
    });
    receiver.recv().unwrap()
}

impl Bench {
    /// With the connection already open.
    pub fn new(url: String) -> Self {
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let retry = RetryTransientMiddleware::new_with_policy(
            ExponentialBackoff::builder().build_with_max_retries(2),
        );
        let with_retry = reqwest_middleware::ClientBuilder::new(http.clone()).with(retry).build();
        let bench = Self { runtime: crate::runtime(), http, with_retry, url };
        bench.send(10, Client::Plain, Request::Get);
        bench
    }

    pub fn send(&self, count: u32, client: Client, request: Request) {
        let (method, path, body) = match request {
            Request::Get => (Method::GET, "/invoices/ksef/5213456784-20261001-000000000000-00", ""),
            Request::Query => (Method::POST, "/invoices/query/metadata", "{}"),
            Request::Write => (Method::POST, "/sessions/online/20261001-SO-00/invoices", "{}"),
        };
        let url = format!("{}{path}", self.url);
        macro_rules! build {
            ($client:expr) => {
                $client.request(method.clone(), &url).bearer_auth(TOKEN).body(body.to_owned())
            };
        }
        self.runtime.block_on(async {
            for _ in 0..count {
                black_box(match client {
                    Client::Plain => build!(self.http).send().await.unwrap().bytes().await.unwrap(),
                    Client::SendKsef => build!(self.http).send_ksef().await.unwrap().into_bytes(),
                    Client::ReqwestRetry => {
                        build!(self.with_retry).send().await.unwrap().bytes().await.unwrap()
                    }
                });
            }
        });
    }
}
