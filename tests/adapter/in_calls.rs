//! `adapter.send` inside annotated functions.

use std::cell::Cell;
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    Adapter, Breaker, BreakerState, Failure, Group, KsefLimiters, Quota, RateLimits, RetryPolicy,
    ksef_retry, with_http_retry,
};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::clients::{Setup, Via};
use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{Flaky, ms, once, quick, status};

#[ksef_retry(base_delay_ms = 100, attempt_timeout_ms = 200)]
async fn download(setup: &Setup, runs: &Cell<u32>) -> Result<Bytes> {
    runs.set(runs.get() + 1);
    setup.download("1").await
}

async fn with_breaker(threshold: u32) -> (Setup, Breaker) {
    let (mut setup, breaker) =
        (Setup::start(Via::Reqwest013).await, Breaker::new().failure_threshold(threshold));
    setup.client = setup.client.with(|adapter| adapter.breaker(&breaker));
    (setup, breaker)
}

#[tokio::test]
async fn a_first_failure_is_left_to_the_calls_own_loop() {
    let (setup, runs) = (Setup::start(Via::Reqwest013).await, Cell::new(0));
    setup.ksef.script("/", [Fault::Json(503), Fault::Hang]);
    download(&setup, &runs).await.unwrap();
    assert_eq!((runs.get(), setup.seen("/")), (3, 3));
}

#[tokio::test]
async fn the_call_ends_with_the_last_real_error_when_the_adapters_breaker_opens() {
    let ((setup, _), runs) = (with_breaker(1).await, Cell::new(0));
    setup.ksef.script("/", [Fault::Json(503)]);
    assert_eq!(
        (download(&setup, &runs).await.unwrap_err().status_code(), runs.get()),
        (Some(503), 1)
    );

    // Another request opens it during the wait.
    let (setup, _) = with_breaker(2).await;
    setup.ksef.script("/", [Fault::Json(502), Fault::Json(500)]);
    let opener = async {
        while setup.seen("/") == 0 {
            sleep(ms(1)).await;
        }
        setup.download("2").await
    };
    assert_eq!(
        tokio::join!(download(&setup, &runs), opener).0.unwrap_err().status_code(),
        Some(502)
    );
}

#[tokio::test]
async fn a_hang_that_the_call_cuts_off_counts_once_against_the_adapters_breaker() {
    let policy = RetryPolicy::builder().max_attempts(1).attempt_timeout_ms(200).build().unwrap();
    for is_on_the_call_too in [false, true] {
        let (setup, breaker) = with_breaker(2).await;
        setup.ksef.script("/", vec![Fault::Hang; 2]);
        let on_call = if is_on_the_call_too { breaker.clone() } else { Breaker::new() };
        for state in [BreakerState::Closed, BreakerState::Open] {
            with_http_retry(|| setup.download("1"), policy).breaker(&on_call).await.unwrap_err();
            assert_eq!(breaker.state(), state);
        }
    }
}

#[tokio::test]
async fn a_limiter_on_both_the_call_and_the_adapter_gives_one_slot() {
    let setup = Setup::start(Via::Reqwest013).await;
    setup
        .limiters
        .update(&RateLimits::default().with(Group::InvoiceDownload, Quota::new().per_hour(2)));
    let limiter = setup.limiters.group(Group::InvoiceDownload);
    with_http_retry(|| setup.download("1"), quick()).limit(&limiter).await.unwrap();
    assert_eq!([(); 2].map(|()| limiter.acquire().now_or_never().is_some()), [true, false]);
}

#[tokio::test]
async fn idempotent_speaks_for_one_request() {
    let setup = Setup::start(Via::Reqwest013).await;
    setup.ksef.random_faults(0, 1.0, vec![Fault::Json(500)]);
    let (adapter, http) = (&setup.client.adapter, reqwest::Client::new());
    let post = || adapter.send(http.post(setup.url("/tokens")));
    assert_eq!(post().idempotent(true).await.unwrap_err().attempts(), 3);
    assert_eq!(
        with_http_retry(|| post().idempotent(true), quick()).await.unwrap_err().attempts(),
        3
    );
    assert_eq!(post().await.unwrap_err().attempts(), 1);
    assert_eq!(
        adapter
            .send(http.get(setup.url("/tokens")))
            .idempotent(false)
            .await
            .unwrap_err()
            .attempts(),
        1
    );
}

#[tokio::test]
async fn a_streamed_body_is_sent_once_and_its_401_renews_the_token_for_the_next() {
    let setup = Setup::start(Via::Reqwest013).await;
    let streamed = || {
        let request = reqwest::Client::new().post(setup.url("/sessions/online"));
        setup.client.adapter.send(request.body(reqwest::Body::wrap("{}".to_owned())))
    };
    setup.ksef.script("/", [Fault::TooManyRequests(0)]);
    assert_eq!(streamed().await.unwrap_err().status_code(), Some(429));
    setup.ksef.expire_token();
    assert_eq!(streamed().await.unwrap_err().status_code(), Some(401));
    streamed().await.unwrap();
    assert_eq!(setup.seen("/"), 3);
}

#[tokio::test]
async fn a_setter_changes_no_earlier_clone() {
    let setup = Setup::start(Via::Reqwest013).await;
    let _changed = setup.client.adapter.clone().policy(crate::support::once());
    setup.ksef.script("/", [Fault::Json(503)]);
    setup.download("1").await.unwrap();
}

#[tokio::test]
async fn an_adapters_retry_codes_apply_alone_and_in_a_call_and_show_no_outage() {
    let (mut setup, breaker) = with_breaker(1).await;
    setup.client = setup.client.with(|adapter| adapter.retry_codes([21165]).policy(quick()));
    let later = || Fault::reply(400, &serde_json::json!({"code": 21165}));
    setup.ksef.script("/", [later()]);
    setup.download("1").await.unwrap();
    setup.ksef.script("/", [later()]);
    download(&setup, &Cell::new(0)).await.unwrap();
    assert_eq!((setup.seen("/"), breaker.state()), (4, BreakerState::Closed));
}

#[tokio::test]
async fn a_local_error_after_a_good_request_shows_that_the_service_is_up() {
    let (setup, breaker) =
        (Setup::start(Via::Reqwest013).await, Breaker::new().failure_threshold(2));
    let down = || with_http_retry(|| async { Result::<()>::Err(status(503)) }, once());
    let save = || async {
        setup.download("1").await?;
        Result::<()>::Err(std::io::Error::other("the disk is full").into())
    };
    down().breaker(&breaker).await.unwrap_err();
    with_http_retry(save, once()).breaker(&breaker).await.unwrap_err();
    down().breaker(&breaker).await.unwrap_err();
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_hang_counts_once_when_the_deadline_drops_it_and_not_when_the_caller_does() {
    let (model, policy) = (Model::new(|_| pending()), RetryPolicy::builder().deadline_ms(5000));
    for is_on_the_call_too in [false, true] {
        let breaker = Breaker::new().failure_threshold(2);
        let adapter = plain_adapter().breaker(&breaker);
        let on_call = if is_on_the_call_too { breaker.clone() } else { Breaker::new() };
        let call = || {
            with_http_retry(|| model.get(&adapter, "/"), policy.build().unwrap()).breaker(&on_call)
        };
        for state in [BreakerState::Closed, BreakerState::Open] {
            timeout(ms(100), call()).await.unwrap_err();
            call().await.unwrap_err();
            assert_eq!(breaker.state(), state);
        }
    }
}

#[tokio::test]
async fn the_error_of_a_write_stops_a_retry_after_passing_a_call_in_another_task() {
    let setup = Arc::new(Setup::start(Via::Reqwest013).await);
    setup.ksef.script("/", vec![Fault::Json(500); 9]);
    let in_a_task = || {
        let setup = setup.clone();
        let call = async move { with_http_retry(|| setup.write(), quick()).await };
        tokio::spawn(call).map(|joined| joined.unwrap())
    };
    with_http_retry(in_a_task, quick()).await.unwrap_err();
    assert_eq!(setup.seen("/sessions/online"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_sat_in_a_paused_stream_gets_its_time_back() {
    let model = Model::new(async |_| {
        tokio::task::yield_now().await;
        sleep(ms(10_000)).await;
        answer(200, None)
    });
    let adapter = plain_adapter().policy(once());
    let mut request = Box::pin(model.get(&adapter, "/"));
    assert!(futures_util::poll!(&mut request).is_pending());
    sleep(ms(200_000)).await;
    assert!(request.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn retries_in_place_count_once_for_the_adapters_breaker_and_once_for_the_calls() {
    for is_shared in [false, true] {
        let [own, other] = [(); 2].map(|()| Breaker::new().failure_threshold(3));
        let (adapter, on_call) =
            (plain_adapter().breaker(&own), if is_shared { &own } else { &other });
        let model = Model::scripted([503; 9]);
        let policy = RetryPolicy::builder().max_attempts(9).build().unwrap();
        with_http_retry(|| model.get(&adapter, "/"), policy).breaker(on_call).await.unwrap_err();
        assert_eq!((model.arrivals().len(), on_call.state()), (3, BreakerState::Open));
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_that_was_retried_in_place_blocks_no_limiter_that_does_not_count_it() {
    let limiter = KsefLimiters::new().context("a").group(Group::InvoiceSend);
    let (model, adapter) = (Model::new(async |_| answer(429, Some(20))), plain_adapter());
    let list = || model.get(&adapter, "/sessions").map(|result| result.map_err(drop));
    let call = with_http_retry(list, RetryPolicy::default()).limit(&limiter);
    call.classify(|()| Failure::rate_limited()).into_error(drop).await.unwrap_err();
    assert!(limiter.acquire().now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_error_keeps_the_doubt_of_a_write_that_was_vouched_for() {
    let (model, adapter) = (Model::scripted([200]), plain_adapter().policy(once()));
    let write = || model.send(&adapter, "POST", BASE, Bytes::new());
    let then_refused = || async { write().await.and(Err::<(), _>(status(400))) };
    let error = with_http_retry(then_refused, once()).idempotent(true).await.unwrap_err();
    assert!(error.maybe_processed());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_vouches_for_a_write_lets_outer_calls_repeat_it() {
    let (model, adapter) = (Model::scripted([500; 9]), plain_adapter());
    let write = || model.send(&adapter, "POST", BASE, Bytes::new());
    let vouched = || async { with_http_retry(write, once()).idempotent(true).await };
    with_http_retry(vouched, RetryPolicy::default()).await.unwrap_err();
    assert_eq!(model.arrivals().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_error_of_the_bodys_own_does_not_take_a_requests_count_of_attempts() {
    let (model, adapter) = (Model::scripted([503; 3]), plain_adapter());
    let fallback = || async { model.get(&adapter, "/").await.or(Err(status(404))) };
    let error = with_http_retry(fallback, RetryPolicy::default()).await.unwrap_err();
    assert_eq!((model.arrivals().len(), error.attempts()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_retry_in_place_that_is_refused_after_its_wait_ends_the_call() {
    let (breaker, runs) = (Breaker::new().failure_threshold(2), Cell::new(0));
    let (model, adapter) = (Model::scripted([503]), plain_adapter().breaker(&breaker));
    let body = || {
        runs.set(runs.get() + 1);
        model.get(&adapter, "/")
    };
    let outage = with_http_retry(async || Err::<(), _>(status(503)), once()).breaker(&breaker);
    let (result, _) = tokio::join!(
        with_http_retry(body, RetryPolicy::default()),
        sleep(ms(500)).then(|()| outage)
    );
    assert_eq!((result.unwrap_err().status_code(), runs.get()), (Some(503), 1));
}

#[tokio::test(start_paused = true)]
async fn an_earlier_attempts_doubt_stays_in_the_last_error() {
    let flaky = Flaky::with([status(503), status(400)]);
    let error = with_http_retry(|| flaky.call(), RetryPolicy::default()).await.unwrap_err();
    assert_eq!((error.status_code(), error.maybe_processed()), (Some(400), true));
}

#[tokio::test]
async fn a_repeatable_write_whose_answer_is_too_large_may_have_been_processed() {
    let ksef = StandIn::unlimited().await;
    ksef.script("/", [Fault::Reply(200, Vec::new(), b"too long".into())]);
    let adapter = Adapter::new(ksef.url()).unwrap().max_body_bytes(1);
    let sending = adapter.send(reqwest::Client::new().post(ksef.url())).idempotent(true);
    assert!(sending.await.unwrap_err().maybe_processed());
}
