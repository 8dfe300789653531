//! What an adapter does, whichever client sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use ksef_stand_in::{Fault, REFRESH_TOKEN};
use retry_runtime::{
    Adapter, Breaker, BreakerState, ErrorKind, Failure, Group, Quota, RateLimits, RetryPolicy,
    ksef_retry,
};
use serde_json::{Value, json};

use crate::clients::{Client, Setup, Via};
use crate::support::{ClosedPort, quick};
use crate::{Result, through_every_client};

through_every_client! {
    a_read_rides_out_every_transient_fault
    the_last_answer_comes_back
    the_firewalls_page_never_passes_for_a_document
    a_write_goes_again_only_if_it_had_no_effect
    a_redirected_write_is_not_sent_again
    a_401_renews_the_token_once_at_no_cost_in_attempts
    the_token_goes_only_where_it_is_needed
    a_429_blocks_the_routes_limiter_in_full
    a_part_goes_to_storage_with_no_token_slot_or_breaker
    a_breaker_ends_the_retries_with_the_last_real_error
    codes_classify_and_on_retry_apply
    inside_a_call_its_timing_applies_and_attempts_do_not_multiply
    a_paging_loop_goes_on_from_the_page_that_failed
    a_redeem_is_not_retried_in_place
    a_redeem_that_was_refused_is_sent_again
    a_cut_answer_of_another_api_is_retried
    a_storage_link_on_the_apis_host_gets_no_token
    only_a_method_that_expects_a_body_announces_an_empty_one
}

async fn a_read_rides_out_every_transient_fault(via: Via) {
    let mut setup = Setup::start(via).await;
    let policy = RetryPolicy::builder().max_attempts(8).base_delay_ms(1).attempt_timeout_ms(500);
    setup.client = setup.client.with(|adapter| adapter.policy(policy.build().unwrap()));
    let faults = [
        Fault::Json(500),
        Fault::Html(502),
        Fault::Reset,
        Fault::Hang,
        Fault::CutOff(200),
        Fault::CutOff(503),
    ];
    setup.ksef.script("/", faults.into_iter().chain([Fault::TooManyRequests(0)]));
    assert!(setup.download("1").await.unwrap().ends_with(b"</Faktura>"));
    assert_eq!((setup.seen("/"), setup.fetches()), (8, 1));
}

async fn the_firewalls_page_never_passes_for_a_document(via: Via) {
    let setup = Setup::start(via).await;
    setup.ksef.script("/", [Fault::Html(200)]);
    let error = setup.download("1").await.unwrap_err();
    assert_eq!((error.kind(), setup.seen("/")), (ErrorKind::Firewall, 1));
}

async fn the_last_answer_comes_back(via: Via) {
    let setup = Setup::start(via).await;
    setup.ksef.script("/", [Fault::Json(500), Fault::Json(502), Fault::exception(503, 7, "Last")]);
    let error = setup.download("1").await.unwrap_err();
    assert_eq!((error.status_code(), error.message(), setup.seen("/")), (Some(503), "Last", 3));

    let response = error.response().unwrap();
    assert_eq!(
        (response.status().as_u16(), &response.headers()["content-type"]),
        (503, &"application/json".parse().unwrap())
    );
    assert!(serde_json::from_slice::<Value>(response.bytes()).unwrap()["exception"].is_object());
}

async fn a_write_goes_again_only_if_it_had_no_effect(via: Via) {
    let setup = Setup::start(via).await;
    setup.ksef.script("/", [Fault::TooManyRequests(0), Fault::CutOff(429)]);
    setup.write().await.unwrap();
    for fault in [Fault::Json(500), Fault::Reset, Fault::CutOff(201)] {
        setup.ksef.script("/", [fault.after()]);
        assert!(setup.write().await.unwrap_err().maybe_processed());
    }
    assert_eq!((setup.seen("/"), setup.ksef.open_sessions()), (6, 4));

    let (closed, retries) = (ClosedPort::new(), Arc::new(AtomicU32::new(0)));
    let count = retries.clone();
    let adapter = Adapter::new(closed.url()).unwrap().policy(quick());
    let client =
        Client::new(via, adapter.on_retry(move |_, _| _ = count.fetch_add(1, Ordering::Relaxed)));
    let error = client.post(closed.url(), &json!({})).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_processed(), retries.load(Ordering::Relaxed)),
        (ErrorKind::Network, false, 2)
    );
}

async fn a_redirected_write_is_not_sent_again(via: Via) {
    let (setup, closed) = (Setup::start(via).await, ClosedPort::new());
    let dead = closed.url();
    let reachable = [301, 302, 303, 307, 308].map(|status| (status, "/v2/elsewhere", "{}"));
    let same = "/v2/sessions/online";
    let hidden = [
        (303, same, "{}"),
        (303, same, ""),
        (302, same, ""),
        (302, &*dead, "{}"),
        (303, &*dead, ""),
        (307, &*dead, ""),
    ];
    // docs/writes.md lists this gap of reqwest 0.12.
    let can_be_seen = |&(_, target, body): &(u16, &str, &str)| {
        via != Via::Reqwest012 || target != same || !body.is_empty()
    };
    for (status, target, body) in
        reachable.into_iter().chain(hidden.into_iter().filter(can_be_seen))
    {
        for refusal in [Fault::TooManyRequests(0), Fault::Json(401)] {
            setup.ksef.heal();
            setup.ksef.script("/", [Fault::redirect(status, target), refusal]);
            let write = Request::post(setup.url("/sessions/online")).body(body.into()).unwrap();
            assert!(setup.client.send(write).await.is_err(), "{status} to {target} with {body:?}");
        }
    }
    assert_eq!(setup.ksef.open_sessions(), 0);
}

async fn a_401_renews_the_token_once_at_no_cost_in_attempts(via: Via) {
    let mut setup = Setup::start(via).await;
    setup.client = setup.client.with(|adapter| adapter.policy(crate::support::once()));
    setup.download("1").await.unwrap();
    setup.ksef.expire_token();
    let (written, read) = tokio::join!(setup.write(), setup.download("2"));
    assert_eq!(
        (written.is_ok(), read.is_ok(), setup.fetches(), setup.ksef.open_sessions()),
        (true, true, 2, 1)
    );

    setup.ksef.script("-3", vec![Fault::Json(401); 9]);
    assert_eq!(setup.download("3").await.unwrap_err().kind(), ErrorKind::Auth);
    assert_eq!((setup.seen("-3"), setup.fetches()), (2, 3));
}

async fn the_token_goes_only_where_it_is_needed(via: Via) {
    let setup = Setup::start(via).await;
    let own = |path, token| {
        Request::post(setup.url(path))
            .header("authorization", format!("Bearer {token}"))
            .body(Bytes::new())
            .unwrap()
    };
    setup.client.send(own("/auth/token/refresh", REFRESH_TOKEN)).await.unwrap();
    assert_eq!(
        setup.client.send(own("/sessions/online", "mine")).await.unwrap_err().status_code(),
        Some(401)
    );
    setup.client.post(setup.url("/auth/challenge"), &json!({})).await.unwrap_err();
    assert!(!setup.ksef.seen("/challenge")[0].headers.contains_key("authorization"));
    assert_eq!((setup.seen("/"), setup.fetches()), (3, 0));
}

async fn a_429_blocks_the_routes_limiter_in_full(via: Via) {
    let mut setup = Setup::start(via).await;
    let hurried = RetryPolicy::builder().deadline_ms(60_000).build().unwrap();
    setup.client = setup.client.with(|adapter| adapter.policy(hurried));
    setup.ksef.script("/", [Fault::TooManyRequests(3000)]);
    assert_eq!(setup.download("1").await.unwrap_err().status_code(), Some(429));
    let refusal = setup.download("2").await.unwrap_err();
    assert_eq!((refusal.kind(), refusal.status_code()), (ErrorKind::RateLimited, None));
    assert!(refusal.retry_after().unwrap().as_secs() > 2900);
    setup.write().await.expect("another route has another limiter");
}

async fn a_part_goes_to_storage_with_no_token_slot_or_breaker(via: Via) {
    let (setup, breaker) = (Setup::start(via).await, Breaker::new().failure_threshold(1));
    let client = setup.client.with(|adapter| adapter.breaker(&breaker));
    let parts = json!({"batchFile": {"fileParts": [{}]}});
    let batch: Value =
        serde_json::from_slice(&client.post(setup.url("/sessions/batch"), &parts).await.unwrap())
            .unwrap();

    setup.limiters.update(&RateLimits::default().with(Group::Other, Quota::new().per_hour(1)));
    setup.ksef.script("/blobs/", [Fault::storage(503, "ServerBusy", "Busy."), Fault::Reset]);
    let put = Request::put(batch["partUploadRequests"][0]["url"].as_str().unwrap());
    client
        .send(put.header("x-ms-blob-type", "BlockBlob").body("part".into()).unwrap())
        .await
        .unwrap();
    assert_eq!((setup.seen("/blobs/"), breaker.state()), (3, BreakerState::Closed));
    assert!(setup.limiters.group(Group::Other).acquire().now_or_never().is_some());
}

async fn a_breaker_ends_the_retries_with_the_last_real_error(via: Via) {
    let mut setup = Setup::start(via).await;
    setup.client =
        setup.client.with(|adapter| adapter.breaker(Breaker::new().failure_threshold(2)));
    setup.ksef.script("/", vec![Fault::Json(503); 9]);
    assert_eq!(setup.download("1").await.unwrap_err().status_code(), Some(503));
    assert_eq!(setup.download("1").await.unwrap_err().kind(), ErrorKind::CircuitOpen);
    assert_eq!(setup.seen("/"), 2);
}

#[ksef_retry(max_attempts = 4, base_delay_ms = 1)]
async fn four_times(setup: &Setup, name: &str) -> Result<Bytes> {
    setup.download(name).await
}

async fn codes_classify_and_on_retry_apply(via: Via) {
    let (mut setup, (log, logged)) = (Setup::start(via).await, std::sync::mpsc::channel());
    setup.client = setup.client.with(|adapter| {
        let adapter = adapter.retry_codes([21165]).on_retry(move |error, retry| {
            log.send((error.status_code(), retry.attempt)).unwrap();
        });
        adapter.classify(|error| {
            if error.status_code() == Some(409) {
                Failure::transient()
            } else {
                Failure::permanent()
            }
        })
    });
    let script =
        || setup.ksef.script("/", [Fault::exception(400, 21165, "Not yet"), Fault::Json(409)]);
    script();
    setup.download("1").await.unwrap();
    assert_eq!(logged.try_iter().collect::<Vec<_>>(), [(Some(400), 1), (Some(409), 2)]);
    script();
    four_times(&setup, "2").await.expect("inside a call too");

    setup.ksef.script("/", [Fault::Json(503)]);
    setup.download("3").await.unwrap_err();
}

async fn inside_a_call_its_timing_applies_and_attempts_do_not_multiply(via: Via) {
    let setup = Setup::start(via).await;
    setup.ksef.script("/", vec![Fault::Json(503); 99]);
    assert_eq!(four_times(&setup, "1").await.unwrap_err().status_code(), Some(503));
    assert_eq!(setup.seen("/"), 4);
    retry_runtime::with_http_retry(|| setup.download("2"), quick()).await.unwrap_err();
    assert_eq!(setup.seen("-2"), 3);
}

async fn a_paging_loop_goes_on_from_the_page_that_failed(via: Via) {
    #[ksef_retry(base_delay_ms = 1, attempt_timeout_ms = 500)]
    async fn pages(setup: &Setup, seen: &mut Vec<u8>) -> Result {
        for page in 0..4 {
            setup.download(&page.to_string()).await?;
            seen.push(page);
        }
        Ok(())
    }
    let (setup, mut seen) = (Setup::start(via).await, Vec::new());
    for (page, fault) in [
        ("-0", Fault::Hang),
        ("-1", Fault::CutOff(200)),
        ("-2", Fault::Hang),
        ("-3", Fault::Json(503)),
    ] {
        setup.ksef.script(page, [fault]);
    }
    pages(&setup, &mut seen).await.unwrap();
    assert_eq!((seen, setup.seen("/")), (vec![0, 1, 2, 3], 8));
}

async fn a_redeem_is_not_retried_in_place(via: Via) {
    #[ksef_retry(base_delay_ms = 1)]
    async fn login(setup: &Setup) -> Result<Bytes> {
        setup.client.post(setup.url("/auth/challenge"), &json!({})).await?;
        setup.client.post(setup.url("/auth/token/redeem"), &json!({})).await
    }
    let setup = Setup::start(via).await;
    setup.ksef.script("/redeem", vec![Fault::Json(503); 2]);
    setup.ksef.script("/auth/", vec![Fault::reply(200, &json!({})); 9]);
    setup.client.post(setup.url("/auth/token/redeem"), &json!({})).await.unwrap_err();
    login(&setup).await.unwrap();
    assert_eq!((setup.seen("/challenge"), setup.seen("/redeem")), (2, 3));
}

async fn only_a_method_that_expects_a_body_announces_an_empty_one(via: Via) {
    let setup = Setup::start(via).await;
    let cases = [
        ("POST", "/auth/challenge", true),
        ("POST", "/tokens", true),
        ("PUT", "/a", true),
        ("DELETE", "/tokens/1", false),
        ("GET", "/b", false),
    ];
    for (method, path, has_length) in cases {
        drop(
            setup
                .client
                .send(
                    Request::builder()
                        .method(method)
                        .uri(setup.url(path))
                        .body(Bytes::new())
                        .unwrap(),
                )
                .await,
        );
        let seen = setup.ksef.seen("/").pop().unwrap();
        assert_eq!(
            seen.headers.get("content-length").is_some_and(|it| it == "0"),
            has_length,
            "{method} {path}"
        );
    }
}

async fn a_redeem_that_was_refused_is_sent_again(via: Via) {
    let setup = Setup::start(via).await;
    setup.ksef.script("/redeem", [Fault::TooManyRequests(0), Fault::reply(200, &json!({}))]);
    setup.client.post(setup.url("/auth/token/redeem"), &json!({})).await.unwrap();

    let (closed, (log, retries)) = (ClosedPort::new(), std::sync::mpsc::channel());
    let adapter = Adapter::ksef(closed.url(), setup.limiters).unwrap().policy(quick());
    let client = Client::new(via, adapter.on_retry(move |_, _| log.send(()).unwrap()));
    client.post(closed.url() + "/auth/token/redeem", &json!({})).await.unwrap_err();
    assert_eq!(retries.try_iter().count(), 2);
}

async fn a_cut_answer_of_another_api_is_retried(via: Via) {
    let mut setup = Setup::start(via).await;
    setup.client.adapter = Adapter::new(setup.url("")).unwrap().policy(quick());
    setup.ksef.script("/", [Fault::CutOff(200), Fault::reply(200, &json!([]))]);
    assert_eq!(setup.client.get(setup.url("/orders")).await.unwrap(), "[]");
}

async fn a_storage_link_on_the_apis_host_gets_no_token(via: Via) {
    let setup = Setup::start(via).await;
    let origin = setup.ksef.url().trim_end_matches("/v2");
    let adapter = Adapter::ksef(origin, setup.limiters.clone()).unwrap();
    let client =
        Client::new(via, adapter.token_source(async || Ok(retry_runtime::AccessToken::new("t"))));
    for (path, has_token) in
        [("/storage/a?sig=1", false), ("/Storage/b", false), ("/v2/storage", true)]
    {
        drop(client.get(format!("{origin}{path}")).await);
        assert_eq!(setup.ksef.seen(path)[0].headers.contains_key("authorization"), has_token);
    }
}
