//! On the real clock, so these assert what may not happen early, and use long windows for the rest.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use retry_runtime::{
    ErrorKind, Group, KsefApiError, KsefLimiters, Limiter, Quota, RateLimits, RetryPolicy,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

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

pub async fn windows_hold_and_callers_keep_their_order(ksef: KsefLimiters) {
    let (limiter, starts) =
        (&limiter(&ksef, Quota::new().per(3, ms(50)).per(7, ms(300))), &RefCell::new(Vec::new()));
    let call = |number| async move {
        let _permit = limiter.acquire().await;
        starts.borrow_mut().push((number, Instant::now()));
    };
    join_all((0..20).map(call)).await;
    let starts = starts.take();
    assert!(starts.is_sorted());
    for (limit, window) in [(3, ms(50)), (7, ms(300))] {
        assert!(starts.windows(limit + 1).all(|run| run[limit].1 - run[0].1 >= window));
    }
}

pub async fn a_slot_is_held_until_a_window_after_its_attempt(ksef: KsefLimiters) {
    let (limiter, start) = (limiter(&ksef, Quota::new().per(1, ms(100))), Instant::now());
    let permit = limiter.acquire().await;
    let hold = async {
        sleep(ms(250)).await;
        drop(permit);
    };
    tokio::join!(hold, async {
        assert_eq!((refusal(&limiter).await, start.elapsed() >= ms(350)), (None, true));
    });
}

pub async fn a_dropped_waiter_costs_nothing(ksef: KsefLimiters) {
    let limiter = limiter(&ksef, Quota::new().per_hour(1));
    limiter.block_for(secs(1));
    assert!(
        join_all((0..5).map(|_| timeout(ms(1), limiter.acquire())))
            .await
            .iter()
            .all(Result::is_err)
    );
    assert_eq!(refusal(&limiter).await, None);
}

pub async fn a_429_blocks_every_caller(ksef: KsefLimiters) {
    let (limiter, flaky) = (limiter(&ksef, Quota::new()), Flaky::with([too_many(3000)]));
    with_http_retry(|| flaky.call(), once()).limit(&limiter).await.unwrap_err();
    assert!((secs(2900)..=secs(3000)).contains(&refusal(&limiter).await.unwrap()));
}

pub async fn a_call_that_cannot_get_its_turn_is_refused(ksef: KsefLimiters) {
    let hourly = limiter(&ksef, Quota::new().per_hour(2));
    let refusals = join_all((0..3).map(|_| refusal(&hourly))).await;
    assert!(matches!(refusals[..], [None, None, Some(wait)] if wait > secs(3500)));
    assert_eq!(refusal(&limiter(&ksef, Quota::new().per_hour(0))).await, Some(Duration::MAX));
}

pub async fn update_applies_to_waiting_calls(ksef: KsefLimiters) {
    let hourly = limiter(&ksef, Quota::new().per_hour(1));
    drop(hourly.acquire().await);
    let raise = async {
        sleep(ms(50)).await;
        drop(limiter(&ksef, Quota::new().per_hour(2)));
    };
    drop(tokio::join!(raise, timeout(secs(20), hourly.acquire())).1.unwrap());
    assert!(refusal(&hourly).await.is_some());
}

pub async fn contexts_and_routes_count_apart(ksef: KsefLimiters) {
    let (a, b) = (ksef.context("a"), ksef.context("b"));
    a.route("GET", "/tokens").block_for(secs(99));
    a.group(Group::Anonymous).block_for(secs(99));
    assert_eq!(refusal(&a.route("POST", "/tokens")).await, None);
    assert_eq!(refusal(&b.route("GET", "/tokens")).await, None);
    assert!(refusal(&b.group(Group::Anonymous)).await.is_some());
}
