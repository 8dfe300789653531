//! Limiters, coalescers, polling and nested calls around one adapter.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use ksef_stand_in::Fault;
use retry_runtime::{
    Adapter, Breaker, Coalescer, Failure, KsefLimiters, Limiter, PollPolicy, Progress, Quota,
    RetryPolicy, ksef_retry, poll_until, with_http_retry,
};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::clients::{Setup, Via};
use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{ms, once, secs, too_many};

fn per_second(limit: u32) -> Limiter {
    Limiter::new(Quota::new().per_second(limit))
}

/// Answers after 50 ms, the first time with `first`.
fn slow_model(first: u16, retry_after: Option<u64>) -> Model {
    let is_first = AtomicBool::new(true);
    Model::new(move |_| {
        let status = if is_first.swap(false, Relaxed) { first } else { 200 };
        async move {
            sleep(ms(50)).await;
            answer(status, retry_after)
        }
    })
}

async fn three_reads(model: &Model, adapter: &Adapter) -> Result {
    for _ in 0..3 {
        model.get(adapter, "/").await?;
    }
    Ok(())
}

fn assert_paced(model: &Model, limit: usize) {
    let arrivals = model.arrivals();
    assert!(arrivals.windows(limit + 1).all(|it| it[limit].at - it[0].at >= secs(1)));
}

#[tokio::test(start_paused = true)]
async fn a_calls_limiter_and_an_adapters_do_not_stall_each_other() {
    for (of_call, of_adapter, calls) in [(1, 1, 2), (2, 2, 10), (10, 3, 40), (3, 10, 40)] {
        let (model, limiter) = (slow_model(200, None), per_second(of_call));
        let (adapter, start) = (plain_adapter().limit(per_second(of_adapter)), Instant::now());
        let call = || with_http_retry(|| three_reads(&model, &adapter), RetryPolicy::default());
        assert!(
            join_all((0..calls).map(|_| call().limit(&limiter))).await.iter().all(Result::is_ok)
        );
        let limit = of_call.min(of_adapter);
        assert!(start.elapsed() <= ms(1100) * 3 * calls / limit, "{:?}", start.elapsed());
        assert_paced(&model, limit as usize);
    }
}

#[tokio::test(start_paused = true)]
async fn the_limiters_of_nested_calls_do_not_stall_each_other() {
    let (model, adapter, start) = (slow_model(200, None), plain_adapter(), Instant::now());
    let (outer, inner, policy) = (per_second(2), per_second(2), RetryPolicy::default());
    let reads = || with_http_retry(|| three_reads(&model, &adapter), policy).limit(&inner);
    let twice = || async { reads().await.and(reads().await) };
    let calls = (0..10).map(|_| with_http_retry(twice, policy).limit(&outer));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert!(start.elapsed() <= secs(35), "{:?}", start.elapsed());
    assert_paced(&model, 2);
}

#[tokio::test(start_paused = true)]
async fn two_limiters_may_come_in_either_order() {
    let (model, start) = (slow_model(200, None), Instant::now());
    let limiters = [per_second(2), per_second(2)];
    let call = async |number: usize| {
        let adapter = plain_adapter().limit(&limiters[number % 2]);
        let read = with_http_retry(|| model.get(&adapter, "/"), RetryPolicy::default());
        read.limit(&limiters[1 - number % 2]).await
    };
    assert!(join_all((0..40).map(call)).await.iter().all(Result::is_ok));
    assert!(start.elapsed() <= secs(21), "{:?}", start.elapsed());
    assert_paced(&model, 2);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_slow_limiter_spends_no_slot_of_the_route() {
    let folder = tempfile::tempdir().unwrap();
    for ksef in [KsefLimiters::new(), KsefLimiters::on_disk(&folder).unwrap()] {
        let (model, start) = (slow_model(200, None), Instant::now());
        let slow = Limiter::new(Quota::new().per_minute(5));
        let adapter = Adapter::ksef(BASE, ksef.context("a")).unwrap().limit(slow);
        let downloads = (0..60).map(|_| model.get(&adapter, "/invoices/ksef/1"));
        assert!(join_all(downloads).await.iter().all(Result::is_ok));
        assert_eq!(start.elapsed().as_secs(), 660);
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_that_comes_during_the_wait_for_another_limiter_is_kept() {
    let (model, first, second) = (Model::scripted([]), per_second(5), per_second(1));
    let (adapter, start) = (plain_adapter().limit(&first), Instant::now());
    let reads = with_http_retry(|| three_reads(&model, &adapter), RetryPolicy::default());
    let block = async {
        sleep(ms(500)).await;
        first.block_for(secs(30));
    };
    tokio::join!(reads.limit(&second), block).0.unwrap();
    assert_eq!(model.arrivals()[1].at - start, ms(30_500));
}

#[tokio::test(start_paused = true)]
async fn a_followers_timeout_stands_still_while_the_runner_waits() {
    let policy = RetryPolicy::builder().attempt_timeout_ms(300).build().unwrap();
    let (model, coalescer) = (slow_model(429, Some(5)), Coalescer::<(), Bytes>::new());
    let (adapter, url) = (plain_adapter(), format!("{BASE}/write"));
    let write = || coalescer.run((), || model.send(&adapter, "POST", &url, Bytes::new()));
    assert!(
        join_all((0..4).map(|_| with_http_retry(write, policy))).await.iter().all(Result::is_ok)
    );
    assert_eq!(model.arrivals().len(), 2, "one was refused, and one accepted");

    let (hang, start) = (|| coalescer.run((), pending), Instant::now());
    let once = RetryPolicy::builder().max_attempts(1).attempt_timeout_ms(300).build().unwrap();
    tokio::select! { biased;
        _ = hang() => unreachable!(),
        result = with_http_retry(hang, once) => assert!(result.is_err()),
    }
    assert_eq!(start.elapsed(), ms(300));
}

#[tokio::test(start_paused = true)]
async fn followers_do_not_hold_the_slots_that_the_runner_needs() {
    let (model, adapter, start) = (slow_model(200, None), plain_adapter(), Instant::now());
    let (limiter, coalescer) = (per_second(2), Coalescer::<(), ()>::new());
    let shared = || coalescer.run((), || three_reads(&model, &adapter));
    let calls = (0..20).map(|_| with_http_retry(shared, RetryPolicy::default()).limit(&limiter));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert!(start.elapsed() <= secs(15), "{:?}", start.elapsed());
    assert_eq!(model.arrivals().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn followers_keep_the_slots_that_the_runner_does_not_need() {
    let (login, model, adapter) = (slow_model(503, None), slow_model(200, None), plain_adapter());
    let (limiter, coalescer) = (Limiter::new(Quota::new().per_hour(8)), Coalescer::new());
    let refresh = || with_http_retry(|| login.get(&adapter, "/"), RetryPolicy::default());
    let start = Instant::now();
    let download = || async {
        coalescer.run((), refresh).await?;
        model.get(&adapter, "/").await
    };
    let calls = (0..6).map(|_| with_http_retry(download, RetryPolicy::default()).limit(&limiter));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert!(start.elapsed() < secs(2), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn followers_outlast_a_hang_that_the_runner_retries_in_place() {
    let (fine, hangs_once) = (slow_model(200, None), AtomicBool::new(true));
    let hanging = Model::new(move |_| {
        let hangs = hangs_once.swap(false, Relaxed);
        async move { if hangs { pending().await } else { answer(200, None) } }
    });
    let (adapter, url, coalescer) = (plain_adapter(), format!("{BASE}/write"), Coalescer::new());
    let flow = || async {
        fine.send(&adapter, "POST", &url, Bytes::new()).await?;
        hanging.get(&adapter, "/").await
    };
    let policy = RetryPolicy::builder().attempt_timeout_ms(300).build().unwrap();
    let call = || with_http_retry(|| coalescer.run((), flow), policy);
    // The follower is polled first, but joins second.
    let (follower, runner) = tokio::join!(biased; sleep(ms(1)).then(|()| call()), call());
    assert_eq!((follower.is_ok(), runner.is_ok(), fine.arrivals().len()), (true, true, 1));
}

#[tokio::test(start_paused = true)]
async fn an_error_type_that_hides_the_status_does_not_multiply_retries_either() {
    #[ksef_retry(classify = |()| Failure::transient())]
    async fn layer(work: impl AsyncFn() -> Result<(), ()>) -> Result<(), ()> {
        work().await
    }
    let (model, adapter) = (Model::scripted([503; 27]), plain_adapter());
    let get = async || model.get(&adapter, "/").await.map(drop).map_err(drop);
    layer(async || layer(async || layer(&get).await).await).await.unwrap_err();
    assert_eq!(model.arrivals().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn nested_calls_do_not_multiply_the_retries_of_the_layer() {
    #[ksef_retry]
    async fn own_error(work: impl AsyncFn() -> Result<Bytes>) -> Result<Bytes> {
        work().await
    }
    let (model, adapter) = (Model::scripted([503; 27]), plain_adapter());
    let inner = async || own_error(async || model.get(&adapter, "/").await).await;
    let error = own_error(inner).await.unwrap_err();
    assert_eq!((model.arrivals().len(), error.attempts()), (3, 3));
}

#[tokio::test]
async fn nested_calls_do_not_multiply_the_retries_of_the_middleware() {
    #[ksef_retry(base_delay_ms = 1)]
    async fn layer(work: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
        work().await
    }
    let ksef = ksef_stand_in::StandIn::unlimited().await;
    ksef.random_faults(0, 1.0, vec![Fault::Json(503)]);
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new());
    let client = client.with(Adapter::new(ksef.url()).unwrap()).build();
    let get = async || Ok(client.get(ksef.url()).send().await?.error_for_status().map(drop)?);
    layer(async || layer(async || layer(&get).await).await).await.unwrap_err();
    assert_eq!(ksef.seen("/").len(), 3);

    // If the outer body ignores that failure, a later one is still retried.
    let setup = Setup::start(Via::Reqwest013).await;
    setup.ksef.script("/", [Fault::Json(503)]);
    let go_on = async || {
        _ = layer(&get).await;
        Ok(setup.download("1").await.map(drop)?)
    };
    layer(go_on).await.unwrap();
}

#[tokio::test]
async fn a_first_request_that_hangs_in_a_stream_is_retried_in_place() {
    #[ksef_retry(base_delay_ms = 1, attempt_timeout_ms = 400)]
    async fn both(setup: &Setup) -> Result<Vec<Bytes>> {
        stream::iter(["1", "2"]).map(|name| setup.download(name)).buffered(2).try_collect().await
    }
    let mut setup = Setup::start(Via::Reqwest013).await;
    let limiter = per_second(1);
    setup.client = setup.client.with(|adapter| adapter.limit(&limiter));
    setup.ksef.script("/", [Fault::Hang]);
    let raise = async {
        sleep(ms(600)).await;
        limiter.update(Quota::new());
    };
    tokio::join!(both(&setup), raise).0.unwrap();
    assert_eq!(setup.seen("/"), 3);
}

#[tokio::test]
async fn an_inner_call_that_only_sets_a_timeout_leaves_a_hang_to_be_retried_in_place() {
    #[ksef_retry(max_attempts = 1, attempt_timeout_ms = 400)]
    async fn page(setup: &Setup, name: &str) -> Result<Bytes> {
        setup.download(name).await
    }
    #[ksef_retry(base_delay_ms = 1)]
    async fn pages(setup: &Setup) -> Result<Bytes> {
        page(setup, "first").await?;
        page(setup, "second").await
    }
    let setup = Setup::start(Via::Reqwest013).await;
    setup.ksef.script("second", [Fault::Hang]);
    pages(&setup).await.unwrap();
    assert_eq!((setup.seen("first"), setup.seen("second")), (1, 2));
}

#[tokio::test]
async fn a_calls_retry_codes_apply_inside_poll_until() {
    #[ksef_retry(base_delay_ms = 1, retry_codes = [21165])]
    async fn flow(setup: &Setup) -> Result<Bytes> {
        setup.download("first").await?;
        let check = || async { setup.download("second").await.map(Progress::Done) };
        poll_until(PollPolicy::default(), check).await
    }
    let setup = Setup::start(Via::Reqwest013).await;
    setup.ksef.script("second", [Fault::reply(400, &serde_json::json!({"code": 21165}))]);
    flow(&setup).await.unwrap();
    assert_eq!((setup.seen("first"), setup.seen("second")), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_is_blocked_while_it_is_held_for_another_is_not_used() {
    let (limiters, second) = (KsefLimiters::new().context("a"), per_second(9));
    let adapter = Adapter::ksef(BASE, limiters.clone()).unwrap().limit(&second);
    // There is room behind a waiter that is no longer polled, so the first slot is kept.
    second.block_for(secs(1));
    let mut paused = Box::pin(second.acquire());
    assert!(futures_util::poll!(&mut paused).is_pending());
    sleep(secs(1)).await;

    let (model, start) = (Model::scripted([]), Instant::now());
    let block = sleep(ms(500)).map(|()| limiters.route("GET", "/sessions").block_for(secs(20)));
    tokio::join!(model.get(&adapter, "/sessions"), block).0.unwrap();
    assert_eq!(start.elapsed(), ms(20_500));
}

#[tokio::test(start_paused = true)]
async fn a_paced_request_waits_in_full_inside_a_call_that_has_no_limiter() {
    let (model, start) = (slow_model(503, Some(90)), Instant::now());
    let adapter = plain_adapter().limit(per_second(9));
    let policy = RetryPolicy::builder().deadline_ms(600_000).build().unwrap();
    with_http_retry(|| model.get(&adapter, "/"), policy).await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 90);
}

#[tokio::test(start_paused = true)]
async fn a_429_passes_an_inner_breaker_on_to_the_outer_limiter() {
    let (limiter, breaker, start) = (per_second(9), Breaker::new(), Instant::now());
    let inner = || with_http_retry(async || Err::<(), _>(too_many(20)), once()).breaker(&breaker);
    with_http_retry(inner, once()).limit(&limiter).await.unwrap_err();
    drop(limiter.acquire().await);
    assert_eq!(start.elapsed(), secs(20));
}
