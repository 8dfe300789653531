//! The settings that APIs other than KSeF need, through each client.

use std::cell::Cell;
use std::sync::Mutex;

use bytes::Bytes;
use http::{Method, Request};
use ksef_stand_in::{Fault, StandIn};
use rand::prelude::*;
use retry_runtime::{Adapter, ErrorKind, RetryPolicy, SendKsef, ksef_retry, with_http_retry};
use serde_json::json;

use crate::clients::{Client, Via};
use crate::model::{Model, answer, plain_adapter};
use crate::support::{Log, quick, status};
use crate::{Result, through_every_client};

through_every_client! {
    a_rule_says_which_writes_may_repeat
    a_retry_keeps_its_key
    a_budget_bounds_retries_whoever_makes_them
    the_longest_body_is_a_setting
    another_sites_page_is_no_firewall
}

struct Api(StandIn, Client);

impl Api {
    /// Whatever is not scripted gets a 200.
    async fn start(via: Via, settings: impl FnOnce(Adapter) -> Adapter) -> Self {
        let server = StandIn::unlimited().await;
        server.random_faults(0, 1.0, vec![Fault::reply(200, &json!("fine"))]);
        let adapter = settings(Adapter::new(server.url()).unwrap().policy(quick()));
        Self(server, Client::new(via, adapter))
    }

    async fn send(&self, method: &str, path: &str, key: Option<u32>) -> Result<Bytes> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.0.url()));
        let request = key.into_iter().fold(request, |it, key| it.header("Idempotency-Key", key));
        self.1.send(request.body("{}".into()).unwrap()).await
    }
}

#[ksef_retry(base_delay_ms = 1)]
async fn call<T>(body: impl AsyncFn() -> Result<T>) -> Result<T> {
    body().await
}

async fn a_rule_says_which_writes_may_repeat(via: Via) {
    let rule = |method: &Method, path: &str, _: &_| method == Method::PUT || path == "/search";
    let api = Api::start(via, |adapter| adapter.idempotent_if(rule)).await;
    api.0.script("/", vec![Fault::Json(503); 99]);
    for (method, path, sent) in
        [("PUT", "/a", 3), ("POST", "/search?q=1", 3), ("DELETE", "/b", 1), ("PUT", "x/outside", 1)]
    {
        api.send(method, path, None).await.unwrap_err();
        call(async || api.send(method, path, None).await).await.unwrap_err();
        assert_eq!(api.0.seen(path).len(), 2 * sent, "{method} {path}");
    }
}

async fn a_retry_keeps_its_key(via: Via) {
    let keys = Cell::new(0);
    let pay = async |api: &Api| api.send("POST", "/pay", Some(keys.replace(keys.get() + 1))).await;
    let sent = |api: &Api| {
        api.0.seen("/").iter().map(|it| it.headers["idempotency-key"].clone()).collect::<Vec<_>>()
    };

    let api = Api::start(via, |it| {
        it.idempotent_if(|_, _, headers| headers.contains_key("idempotency-key"))
    })
    .await;
    api.0.script("/", [Fault::Reset, Fault::Json(409)]);
    let error =
        call(async || pay(&api).await.and(Result::<()>::Err(status(503)))).await.unwrap_err();
    assert_eq!((error.status_code(), sent(&api)), (Some(503), vec![0.into(); 3]));

    // With no unclear sending before it, a 409 is a conflict.
    api.0.script("/", [Fault::TooManyRequests(0), Fault::Json(409)]);
    assert_eq!(pay(&api).await.unwrap_err().status_code(), Some(409));

    // Nor is any other refusal retried for having a key, or a 409 without one.
    api.0.script("/", [Fault::Reset, Fault::Json(400), Fault::Reset, Fault::Json(409)]);
    assert_eq!(pay(&api).await.unwrap_err().status_code(), Some(400));
    assert_eq!(api.send("GET", "/", None).await.unwrap_err().status_code(), Some(409));

    // The header alone makes nothing safe to repeat.
    let api = Api::start(via, |adapter| adapter).await;
    api.0.script("/", [Fault::TooManyRequests(0), Fault::Json(500)]);
    call(async || pay(&api).await).await.unwrap_err();
    assert_eq!(sent(&api), vec![http::HeaderValue::from(3); 2]);
}

async fn a_budget_bounds_retries_whoever_makes_them(via: Via) {
    let api = Api::start(via, |adapter| adapter.retry_budget(0.5)).await;
    api.0.script("/down", vec![Fault::Json(503); 999]);
    let down = async || api.send("GET", "/down", None).await;
    for _ in 0..25 {
        down().await.unwrap_err();
        call(&down).await.unwrap_err();
    }
    with_http_retry(|| call(async || down().await.map_err(|_| status(502))), quick())
        .await
        .unwrap_err();
    assert_eq!(api.0.seen("/down").len(), 51 + 100);

    // A 429 costs nothing, and two successes earn one retry.
    api.0.script("/up", [Fault::TooManyRequests(0)]);
    api.send("GET", "/up", None).await.and(api.send("GET", "/up", None).await).unwrap();
    down().await.unwrap_err();
    assert_eq!(api.0.seen("/down").len(), 151 + 2);
}

#[tokio::test(start_paused = true)]
async fn a_budget_holds_back_a_storm_and_not_the_odd_failure() {
    for (share, is_held_back) in [(0.75, true), (0.02, false)] {
        let (rng, log) = (Mutex::new(StdRng::seed_from_u64(1)), Log::start());
        let model = Model::new(move |_| {
            std::future::ready(answer(
                if rng.lock().unwrap().random_bool(share) { 503 } else { 200 },
                None,
            ))
        });
        let adapter = plain_adapter().retry_budget(0.1).policy(RetryPolicy::default());
        for _ in 0..if is_held_back { 1000 } else { 10_000 } {
            drop(model.get(&adapter, "/").await);
        }
        assert_eq!(log.events().iter().any(|it| it.contains("reason=\"budget\"")), is_held_back);
        assert!(!is_held_back || model.arrivals().len() <= 1200);
    }
}

async fn the_longest_body_is_a_setting(via: Via) {
    let api = Api::start(via, |adapter| adapter.max_body_bytes(5)).await;
    let whole = api.send("GET", "/a", None).await.map_err(|error| error.kind());
    api.0.script("/", [Fault::CutOff(200)]);
    api.send("GET", "/b", None).await.unwrap_err();
    let streams = matches!(via, Via::Middleware | Via::Tower);
    let expected = if streams { Ok("\"fine\"".into()) } else { Err(ErrorKind::InvalidResponse) };
    assert_eq!((whole, api.0.seen("/b").len()), (expected, 1));
}

async fn another_sites_page_is_no_firewall(via: Via) {
    let api = Api::start(via, |adapter| adapter).await;
    api.0.script("/", [Fault::Html(200)]);
    assert!(api.send("GET", "/page", None).await.unwrap().starts_with(b"<html>"));
}

#[tokio::test]
async fn a_helper_that_makes_a_key_pays_once_under_an_outer_attribute() {
    let (api, keys) = (Api::start(Via::Reqwest013, |adapter| adapter).await, Cell::new(0));
    let pay = async || {
        let post = reqwest::Client::new()
            .post(api.0.url())
            .header("idempotency-key", keys.replace(keys.get() + 1));
        api.1.adapter.send(post).idempotent(true).await
    };
    api.0.script("/", [Fault::Json(500)]);
    call(async || pay().await.and(Result::<()>::Err(status(503)))).await.unwrap_err();
    assert_eq!((keys.get(), api.0.seen("/").len()), (1, 2));

    let then_down = || async { pay().await.and(Result::<()>::Err(status(503))) };
    with_http_retry(then_down, quick()).idempotent(true).await.unwrap_err();
    assert_eq!(keys.get(), 1 + 3, "unless the call vouches for it");
}

#[tokio::test]
async fn a_response_becomes_reqwests() {
    let api = Api::start(Via::Reqwest013, |adapter| adapter).await;
    let ours = reqwest::Client::new().get(api.0.url()).send_ksef().await.unwrap();
    let theirs = reqwest::Response::from(http::Response::from(ours));
    assert_eq!(
        (theirs.status().as_u16(), theirs.headers()["content-type"].as_bytes()),
        (200, &b"application/json"[..])
    );
    assert_eq!(theirs.json::<String>().await.unwrap(), "fine");
}
