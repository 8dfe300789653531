//! What a request or a wait leaves in its attempt when it is dropped.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;

use bytes::Bytes;
use futures_util::future::{OptionFuture, join};
use futures_util::{poll, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use retry_runtime::{
    Breaker, BreakerState, Coalescer, ErrorKind, Limiter, Quota, RetryPolicy, ksef_retry,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::Result;
use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{ClosedPort, ms, secs, status};

/// Gives how often a body ran that fails with a 503 after `work`.
async fn runs_of(work: impl AsyncFn()) -> u32 {
    #[ksef_retry]
    async fn call(work: impl AsyncFn(), runs: &Cell<u32>) -> Result {
        runs.set(runs.get() + 1);
        work().await;
        Err(status(503))
    }
    let runs = Cell::new(0);
    call(work, &runs).await.unwrap_err();
    runs.get()
}

#[tokio::test(start_paused = true)]
async fn a_write_that_is_dropped_during_its_errors_body_counts_by_its_status() {
    for (code, runs) in [(400, 3), (500, 1)] {
        let server = service_fn(move |_: http::Request<String>| async move {
            let body = StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
            http::Response::builder().status(code).body(body)
        });
        let write = async || {
            let request = http::Request::post(BASE).body(String::new()).unwrap();
            timeout(ms(500), plain_adapter().layer(server).oneshot(request)).await.unwrap_err();
        };
        assert_eq!(runs_of(write).await, runs, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_in_a_queue_is_no_progress() {
    let limiter = Limiter::new(Quota::new());
    limiter.block_for(secs(3600));
    let (queued, model) = (plain_adapter().limit(limiter), Model::scripted([]));
    let (runs, closed, direct) = (Cell::new(0), ClosedPort::new(), plain_adapter());
    let body = || async {
        runs.set(runs.get() + 1);
        timeout(ms(500), model.get(&queued, "/")).await.unwrap_err();
        direct.send(reqwest::Client::new().get(closed.url())).await
    };
    with_http_retry(body, RetryPolicy::default()).await.unwrap_err();
    assert_eq!(runs.get(), 3, "after progress the request would have gone again in place");
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stops_following_a_run_is_idle_from_then_on() {
    let model = Model::new(async |_| {
        sleep(secs(60)).await;
        answer(200, None)
    });
    let (adapter, coalescer, start) = (plain_adapter(), Coalescer::new(), Instant::now());
    let shared = || coalescer.run((), || model.get(&adapter, "/"));
    let impatient = || async {
        timeout(secs(20), shared()).await.unwrap_err();
        pending::<Result>().await
    };
    let policy = RetryPolicy::builder().max_attempts(1).attempt_timeout_ms(5000).build().unwrap();
    let follower =
        async { (with_http_retry(impatient, policy).await.unwrap_err().kind(), start.elapsed()) };
    assert_eq!(join(shared(), follower).await.1, (ErrorKind::Timeout, secs(25)));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_shows_an_outage_unless_the_attempt_was_only_waiting() {
    let (hanging, adapter) = (Model::new(|_| pending()), plain_adapter());
    for (hangs, waits, expected) in [
        (true, true, BreakerState::Open),
        (false, false, BreakerState::Open),
        (false, true, BreakerState::Closed),
    ] {
        let (breaker, coalescer) =
            (Breaker::new().failure_threshold(1), Coalescer::<(), ()>::new());
        let hang = || async { hanging.get(&adapter, "/").await.map(drop) };
        // A shared run has no deadline, so its wait for a retry outlasts the caller's.
        let slow = RetryPolicy::builder().base_delay_ms(9000).build().unwrap();
        let wait = || coalescer.run((), || with_http_retry(async || Err(status(503)), slow));
        let body = || async {
            Model::scripted([]).get(&adapter, "/").await?;
            join(OptionFuture::from(hangs.then(hang)), OptionFuture::from(waits.then(wait))).await;
            pending::<Result>().await
        };
        let policy = RetryPolicy::builder().deadline_ms(5000).build().unwrap();
        with_http_retry(body, policy).breaker(&breaker).await.unwrap_err();
        assert_eq!(breaker.state(), expected, "{hangs} {waits}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_loops_on_its_refused_write_gives_way_to_its_caller() {
    #[ksef_retry(idempotent = false)]
    async fn declared() -> Result {
        pending().await
    }
    async fn stubborn(write: impl AsyncFn() -> Result) -> Result {
        for _ in 0..10_000 {
            write().await.unwrap_err();
        }
        panic!("the run never gave way");
    }
    async fn check(write: impl AsyncFn() -> Result) {
        let coalescer = Coalescer::new();
        let mut runner = Box::pin(coalescer.run((), || write()));
        let mut heir = pin!(coalescer.run((), || stubborn(&write)));
        assert!(poll!(&mut runner).is_pending() && poll!(&mut heir).is_pending());
        drop(runner);
        assert!(poll!(&mut heir).is_pending());
    }
    let (model, adapter) = (Model::new(|_| pending()), plain_adapter());
    check(async || model.send(&adapter, "POST", BASE, Bytes::new()).await.map(drop)).await;
    tokio::task::yield_now().await;
    check(declared).await;
}
