//! Each case gets two limiters on one store, as two processes would have, so that it fails if the
//! store does nothing. They run on the real clock, so they assert what may not happen early, and
//! use long windows for the rest.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use retry_runtime::{
    Adapter, ErrorKind, Group, KsefApiError, KsefLimiters, Limiter, Quota, RateLimits, RetryPolicy,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{Flaky, ms, once, secs, too_many};

pub fn limiter(ksef: &KsefLimiters, quota: Quota) -> Limiter {
    let limiters = ksef.context("5213456784");
    limiters.update(&RateLimits::default().with(Group::InvoiceSend, quota));
    limiters.group(Group::InvoiceSend)
}

/// Makes a call that has 20 s. If it is refused, gives its `retry_after`.
pub async fn refusal(limiter: &Limiter) -> Option<Duration> {
    let policy = RetryPolicy::builder().deadline_ms(20_000).build().unwrap();
    let error = with_http_retry(|| async { Ok::<_, KsefApiError>(()) }, policy)
        .limit(limiter)
        .await
        .err()?;
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::RateLimited, 0));
    Some(error.retry_after().unwrap_or(Duration::MAX))
}

pub type Pair = [KsefLimiters; 2];

fn limiters(pair: &Pair, quota: &Quota) -> [Limiter; 2] {
    pair.each_ref().map(|ksef| limiter(ksef, quota.clone()))
}

pub async fn windows_hold_and_callers_keep_their_order(pair: Pair) {
    let (both, starts) =
        (&limiters(&pair, &Quota::new().per(3, ms(50)).per(7, ms(300))), &RefCell::new(Vec::new()));
    let call = |number: usize| async move {
        let _permit = both[number % 2].acquire().await;
        starts.borrow_mut().push((number, Instant::now()));
    };
    join_all((0..20).map(call)).await;
    let starts = starts.take();
    assert!(
        [0, 1].iter().all(|&side| starts.iter().filter(|start| start.0 % 2 == side).is_sorted())
    );
    for (limit, window) in [(3, ms(50)), (7, ms(300))] {
        assert!(starts.windows(limit + 1).all(|run| run[limit].1 - run[0].1 >= window));
    }
}

pub async fn a_slot_is_held_until_a_window_after_its_attempt(pair: Pair) {
    let ([ours, theirs], start) = (limiters(&pair, &Quota::new().per(1, ms(100))), Instant::now());
    let permit = theirs.acquire().await;
    let hold = async {
        sleep(ms(250)).await;
        drop(permit);
    };
    tokio::join!(hold, async {
        assert_eq!((refusal(&ours).await, start.elapsed() >= ms(350)), (None, true));
    });
}

pub async fn a_dropped_waiter_costs_nothing(pair: Pair) {
    let [ours, theirs] = limiters(&pair, &Quota::new().per_hour(1));
    ours.block_for(secs(1));
    pair[0].flush().await;
    assert!(
        join_all((0..5).map(|_| timeout(ms(50), theirs.acquire())))
            .await
            .iter()
            .all(Result::is_err)
    );
    assert_eq!(refusal(&ours).await, None);
}

pub async fn a_429_blocks_every_caller(pair: Pair) {
    let ([ours, theirs], flaky) = (limiters(&pair, &Quota::new()), Flaky::with([too_many(3000)]));
    with_http_retry(|| flaky.call(), once()).limit(&theirs).await.unwrap_err();
    pair[1].flush().await;
    assert!((secs(2900)..=secs(3001)).contains(&refusal(&ours).await.unwrap()));
}

pub async fn a_call_that_cannot_get_its_turn_is_refused(pair: Pair) {
    let [ours, theirs] = limiters(&pair, &Quota::new().per_hour(2));
    assert_eq!(refusal(&theirs).await, None);
    let refusals = join_all((0..2).map(|_| refusal(&ours))).await;
    assert!(matches!(refusals[..], [None, Some(wait)] if wait > secs(3500)), "{refusals:?}");
    assert_eq!(refusal(&limiter(&pair[0], Quota::new().per_hour(0))).await, Some(Duration::MAX));
}

pub async fn update_applies_to_waiting_calls(pair: Pair) {
    let [ours, theirs] = limiters(&pair, &Quota::new().per_hour(1));
    drop(theirs.acquire().await);
    let start = Instant::now();
    let raise = async {
        sleep(ms(100)).await;
        drop(limiter(&pair[0], Quota::new().per_hour(2)));
    };
    let wait = async { timeout(secs(20), ours.acquire()).await.map(|_| start.elapsed()) };
    assert!(tokio::join!(raise, wait).1.unwrap() >= ms(100));
    assert!(refusal(&ours).await.is_some());
}

pub async fn contexts_and_routes_count_apart([ours, theirs]: Pair) {
    theirs.context("a").route("GET", "/tokens").block_for(secs(99));
    theirs.context("a").group(Group::Anonymous).block_for(secs(99));
    theirs.flush().await;
    let (a, b) = (ours.context("a"), ours.context("b"));
    assert!(refusal(&a.route("GET", "/tokens")).await.is_some());
    assert_eq!(refusal(&a.route("POST", "/tokens")).await, None);
    assert_eq!(refusal(&b.route("GET", "/tokens")).await, None);
    assert!(refusal(&b.group(Group::Anonymous)).await.is_some());
}

pub async fn a_request_can_need_two_shared_limiters(pair: Pair) {
    let (starts, window) = (Arc::new(Mutex::new(Vec::new())), ms(100));
    let send = async |number: usize| {
        let [first, second] = [("a", 3), ("b", 2)].map(|(id, limit)| {
            let (context, quota) = (pair[number % 2].context(id), Quota::new().per(limit, window));
            context.update(&RateLimits::default().with(Group::SessionList, quota));
            context
        });
        let adapter = Adapter::ksef("http://api.test", first).unwrap();
        let adapter = adapter.limit(second.group(Group::SessionList));
        let starts = starts.clone();
        let service = adapter.layer(service_fn(move |_| {
            starts.lock().unwrap().push(Instant::now());
            std::future::ready(http::Response::builder().body(String::new()))
        }));
        service
            .oneshot(http::Request::get("http://api.test/sessions").body(String::new()).unwrap())
            .await
            .unwrap();
    };
    timeout(secs(50), join_all((0..16).map(send))).await.expect("no slot is held until it lapses");
    assert!(starts.lock().unwrap().windows(3).all(|run| run[2] - run[0] >= window));
}
