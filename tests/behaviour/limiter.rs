//! The in-process limiter on a paused clock. What it shares with Redis is in `tests/stores`.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, poll, stream};
use retry_runtime::{
    Classify, ErrorKind, Failure, KsefApiError, Limiter, Quota, RetryPolicy, ksef_retry,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::support::{Flaky, ms, once, secs, status, too_many};

#[ksef_retry(limit = limiter, jitter_ms = 0)]
async fn limited(limiter: &Limiter, flaky: &Flaky) -> Result {
    flaky.call().await
}

/// When a call with this deadline ends, and its error's `retry_after` if it is refused.
async fn attempt_within(limiter: &Limiter, deadline_ms: u64) -> (Duration, Option<Duration>) {
    let (start, policy) =
        (Instant::now(), RetryPolicy::builder().deadline_ms(deadline_ms).build().unwrap());
    let refusal =
        with_http_retry(|| async { Result::<()>::Ok(()) }, policy).limit(limiter).await.err().map(
            |error| {
                assert_eq!(
                    (error.kind(), error.attempts(), error.maybe_processed()),
                    (ErrorKind::RateLimited, 0, false)
                );
                error.retry_after().unwrap()
            },
        );
    (start.elapsed(), refusal)
}

async fn time_to_acquire(limiter: &Limiter) -> Duration {
    let start = Instant::now();
    drop(limiter.acquire().await);
    start.elapsed()
}

fn unlimited() -> Limiter {
    Limiter::new(Quota::new())
}

#[tokio::test(start_paused = true)]
async fn all_windows_hold_at_once() {
    let (limiter, start) =
        (Limiter::new(Quota::new().per_second(2).per_minute(3).per_hour(5)), Instant::now());
    let mut times = Vec::new();
    for _ in 0..8 {
        drop(limiter.acquire().await);
        times.push(start.elapsed().as_secs());
    }
    assert_eq!(times, [0, 0, 1, 60, 60, 3600, 3600, 3601]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_until_one_window_after_its_attempt_ends() {
    for (held, expected) in [(ms(2500), ms(3500)), (secs(100), secs(61))] {
        let limiter = Limiter::new(Quota::new().per_second(1));
        let permit = limiter.acquire().await;
        let hold = async {
            sleep(held).await;
            drop(permit);
        };
        assert_eq!(tokio::join!(hold, time_to_acquire(&limiter)).1, expected);
        sleep(secs(u64::from(held < secs(60)))).await;
        assert_eq!(time_to_acquire(&limiter).await, Duration::ZERO);
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_blocks_for_its_whole_retry_after_even_on_the_last_attempt() {
    let (limiter, flaky) = (
        unlimited(),
        Flaky::with([too_many(2680), status(503).with_retry_after(secs(90)), too_many(70)]),
    );
    limited(&limiter, &flaky).await.unwrap_err();
    assert_eq!(flaky.waits_ms(), [2_680_000, 90_000]);
    assert_eq!(time_to_acquire(&limiter).await, secs(70));
}

#[tokio::test(start_paused = true)]
async fn how_long_each_answer_blocks() {
    let answers = [
        (status(429), 1),
        (too_many(u64::MAX), 86_400),
        (status(503).with_retry_after(secs(9)), 0),
    ];
    for (answer, seconds) in answers {
        let (limiter, flaky) = (unlimited(), Flaky::with([answer]));
        with_http_retry(|| flaky.call(), once()).limit(&limiter).await.unwrap_err();
        limiter.block_for(ms(1));
        assert_eq!(time_to_acquire(&limiter).await.as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_innermost_limiter_takes_a_429() {
    #[derive(Debug)]
    struct Own;
    impl Classify for Own {
        fn classify(&self) -> Failure {
            Failure::rate_limited().retry_after(secs(50))
        }
    }
    impl From<KsefApiError> for Own {
        fn from(_: KsefApiError) -> Self {
            Self
        }
    }
    async fn blocks<E: Classify + From<KsefApiError>>(has_inner: bool) -> [u64; 2] {
        let (inner, outer) = (unlimited(), unlimited());
        let refused = || async { Err::<(), E>(too_many(50).into()) };
        let call = || {
            if has_inner {
                with_http_retry(refused, once()).limit(&inner)
            } else {
                with_http_retry(refused, once())
            }
        };
        assert!(with_http_retry(call, once()).limit(&outer).await.is_err());
        let waits = tokio::join!(time_to_acquire(&inner), time_to_acquire(&outer));
        [waits.0.as_secs(), waits.1.as_secs()]
    }
    assert_eq!(blocks::<KsefApiError>(true).await, [50, 0]);
    assert_eq!(blocks::<Own>(true).await, [50, 0]);
    assert_eq!(blocks::<KsefApiError>(false).await, [0, 50]);
    assert_eq!(blocks::<Own>(false).await, [0, 50]);

    // An inner call with a deadline but no limiter leaves the 429 to the outer one.
    let (outer, hurried) = (unlimited(), RetryPolicy::builder().deadline_ms(2000).build().unwrap());
    let inner = || with_http_retry(|| async { Err::<(), _>(Own) }, hurried);
    with_http_retry(inner, once()).limit(&outer).await.unwrap_err();
    assert_eq!(time_to_acquire(&outer).await, secs(50));

    // An inner limiter's refusal blocks nothing, though the error type forgets what it was.
    let (shut, outer) = (Limiter::new(Quota::new().per_hour(0)), unlimited());
    let inner = || with_http_retry(pending::<Result<(), Own>>, once()).limit(&shut);
    with_http_retry(inner, once()).limit(&outer).await.unwrap_err();
    assert_eq!(time_to_acquire(&outer).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_blocks_nothing_and_is_not_retried() {
    let (inner, outer, flaky, calls) = (unlimited(), unlimited(), Flaky::failing(0), Cell::new(0));
    inner.block_for(secs(9));
    let hurried = RetryPolicy::builder().deadline_ms(5000).build().unwrap();
    let call = || {
        calls.set(calls.get() + 1);
        with_http_retry(|| flaky.call(), hurried).limit(&inner)
    };
    let outer_call = with_http_retry(call, RetryPolicy::default())
        .limit(&outer)
        .classify(|_| Failure::transient());
    assert_eq!(outer_call.await.unwrap_err().retry_after(), Some(secs(9)));
    assert_eq!(
        (calls.get(), flaky.attempts(), time_to_acquire(&outer).await),
        (1, 0, Duration::ZERO)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_turn_cannot_come_in_time_fails_at_once() {
    let limiter = Limiter::new(Quota::new().per_second(1).per_minute(2));
    let calls = [9000, 9000, 60_000, 60_001, 61_000, 999_000, 120_000]
        .map(|deadline| attempt_within(&limiter, deadline));
    let (served, refused) = (|at| (secs(at), None), |wait| (Duration::ZERO, Some(secs(wait))));
    assert_eq!(
        join_all(calls).await,
        [served(0), served(1), refused(60), served(60), refused(61), served(61), refused(120)]
    );
}

#[tokio::test(start_paused = true)]
async fn waiters_reckon_again_when_a_block_grows() {
    let limiter = Limiter::new(Quota::new().per_second(1));
    limiter.block_for(secs(10));
    let grow = async {
        sleep(secs(2)).await;
        limiter.block_for(secs(28));
    };
    let calls = join_all(
        [99_000, 20_000, 31_500, 31_500].map(|deadline| attempt_within(&limiter, deadline)),
    );
    let expected =
        [(secs(30), None), (secs(2), Some(secs(29))), (secs(31), None), (secs(2), Some(secs(30)))];
    assert_eq!(tokio::join!(grow, calls).1, expected);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_bounds_a_wait_that_turns_out_longer_than_reckoned() {
    let limiter = Limiter::new(Quota::new().per_second(1));
    let _running = limiter.acquire().await;
    assert_eq!(attempt_within(&limiter, 2500).await, (secs(2), Some(secs(1))));

    let hurried = RetryPolicy::builder().deadline_ms(2500).build().unwrap();
    let second = timeout(ms(2501), with_http_retry(pending::<Result>, hurried).limit(&limiter));
    let (_, result) = tokio::join!(biased; limiter.acquire(), second);
    assert_eq!(result.unwrap().unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_refuses_calls_and_holds_back_acquire() {
    let (limiter, flaky) = (Limiter::new(Quota::new().per_minute(0)), Flaky::failing(0));
    let error = limited(&limiter, &flaky).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after(), flaky.attempts()),
        (ErrorKind::RateLimited, None, 0)
    );
    let raise = async {
        sleep(secs(500)).await;
        limiter.update(Quota::new().per_minute(1));
    };
    assert_eq!(tokio::join!(raise, time_to_acquire(&limiter)).1, secs(500));
}

#[tokio::test(start_paused = true)]
async fn a_freed_slot_wakes_one_waiter() {
    let (limiter, polls) = (Limiter::new(Quota::new().per_second(1)), Arc::new(Mutex::new(0)));
    let tasks = (0..500).map(|_| {
        let (limiter, polls) = (limiter.clone(), polls.clone());
        tokio::spawn(async move {
            let mut acquire = pin!(limiter.acquire());
            let counted = poll_fn(|cx| {
                *polls.lock().unwrap() += 1;
                acquire.as_mut().poll(cx)
            });
            drop(counted.await);
        })
    });
    join_all(tasks).await;
    assert!(*polls.lock().unwrap() <= 3 * 500, "{polls:?}");
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_no_longer_polled_stalls_nobody() {
    let (limiter, start) = (Limiter::new(Quota::new().per_minute(1)), Instant::now());
    let mut waiting = stream::iter(0..4).map(|_| time_to_acquire(&limiter)).buffered(4);
    assert!(poll!(waiting.next()).is_ready() && poll!(waiting.next()).is_pending());
    // The stream's three waiters are ahead of this one, and stand still until it is done.
    assert_eq!(time_to_acquire(&limiter).await, secs(61));
    assert_eq!(waiting.count().await, 3);
    assert_eq!(start.elapsed(), secs(4 * 60 + 1));
}

#[tokio::test(start_paused = true)]
async fn extreme_quotas_are_safe() {
    let limiter = Limiter::new(Quota::new().per(1, Duration::MAX).per(u32::MAX, Duration::ZERO));
    drop(limiter.acquire().await);
    limiter.block_for(Duration::MAX);
    assert!(timeout(secs(1_000_000), join_all((0..50).map(|_| limiter.acquire()))).await.is_err());
}

#[test]
fn quotas_deserialize_and_name_a_misspelt_window() {
    let parse = serde_json::from_str::<Quota>;
    let expected = Quota::new().per_minute(99).per_second(8).per_minute(16);
    assert_eq!(parse(r#"{"perSecond": 8, "perMinute": 16, "perHour": -1}"#).unwrap(), expected);
    assert_eq!(parse(r#"{"per_second": 8, "per_minute": 16}"#).unwrap(), expected);
    assert!(parse(r#"{"per_minut": 16}"#).unwrap_err().to_string().contains("per_minut"));
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_for_a_retry_that_will_find_no_slot() {
    let (limiter, flaky, start) =
        (Limiter::new(Quota::new().per_minute(1)), Flaky::failing(1), Instant::now());
    let hurried = RetryPolicy::builder().deadline_ms(10_000).build().unwrap();
    let error = with_http_retry(|| flaky.call(), hurried).limit(&limiter).await.unwrap_err();
    assert_eq!(
        (error.status_code(), error.attempts(), error.maybe_processed()),
        (Some(503), 1, true)
    );
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn each_permit_ends_its_own_slot() {
    let limiter = Limiter::new(Quota::new().per_second(2));
    let overdue = limiter.acquire().await;
    sleep(secs(61)).await;
    let _running = (limiter.acquire().await, limiter.acquire().await);
    drop(overdue);
    assert_eq!(time_to_acquire(&limiter).await, secs(61));
}
