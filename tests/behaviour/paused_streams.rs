//! Waiters that are no longer polled, as in any `buffered` stream whose consumer is busy.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::future::join_all;
use futures_util::{StreamExt, poll, stream};
use retry_runtime::{ErrorKind, Group, Limiter, Quota, RetryPolicy, ksef_retry, with_http_retry};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::support::{ms, secs};

#[ksef_retry(limit = limiter)]
async fn call(limiter: &Limiter) -> Result {
    sleep(ms(100)).await;
    Ok(())
}

fn downloads() -> Limiter {
    Limiter::new(Group::InvoiceDownload.default_quota())
}

#[tokio::test(start_paused = true)]
async fn a_call_inside_a_loop_over_a_buffered_stream_is_not_kept_waiting() {
    for width in [20, 32, 70, 1000] {
        let limiter = downloads();
        let mut calls = stream::iter(0..width).map(|_| call(&limiter)).buffered(width);
        for _ in 0..3 {
            calls.next().await.unwrap().unwrap();
            let start = Instant::now();
            call(&limiter).await.unwrap();
            assert!(start.elapsed() <= secs(3), "{:?} behind {width}", start.elapsed());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_stream_makes_no_later_call_miss_its_deadline() {
    let (limiter, hurried) =
        (downloads(), RetryPolicy::builder().deadline_ms(30_000).build().unwrap());
    let mut paused = stream::iter(0..20).map(|_| call(&limiter)).buffered(20);
    paused.next().await.unwrap().unwrap();
    for _ in 0..5 {
        sleep(secs(3600)).await;
        with_http_retry(|| async { Result::<()>::Ok(()) }, hurried).limit(&limiter).await.unwrap();
    }
    assert_eq!(paused.count().await, 19);
}

#[tokio::test(start_paused = true)]
async fn a_raised_limit_is_seen_behind_a_waiter_that_is_not_polled() {
    for limit in [0, 1] {
        let limiter = Limiter::new(Quota::new().per_hour(1));
        drop(limiter.acquire().await);
        limiter.update(Quota::new().per_hour(limit));
        let mut unpolled = pin!(limiter.acquire());
        assert!(poll!(&mut unpolled).is_pending());
        let raise = async {
            sleep(secs(100)).await;
            limiter.update(Quota::new().per_hour(9));
        };
        assert!(tokio::join!(raise, timeout(secs(102), limiter.acquire())).1.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_line_with_many_blocks_polls_each_waiter_a_few_times() {
    const WAITERS: u32 = 20_000;
    let (limiter, polls) =
        (Limiter::new(Quota::new().per_second(10_000)), Arc::new(AtomicU32::new(0)));
    limiter.block_for(secs(1));
    let tasks = (0..WAITERS).map(|number| {
        let (limiter, polls) = (limiter.clone(), polls.clone());
        tokio::spawn(async move {
            let mut acquire = pin!(limiter.acquire());
            let counted = std::future::poll_fn(|cx| {
                polls.fetch_add(1, Ordering::Relaxed);
                acquire.as_mut().poll(cx)
            });
            drop(counted.await);
            if number % 100 == 0 {
                limiter.block_for(secs(30));
            }
        })
    });
    join_all(tasks.collect::<Vec<_>>()).await;
    assert!(polls.load(Ordering::Relaxed) <= 15 * WAITERS, "{polls:?}");
}

#[tokio::test(start_paused = true)]
async fn a_block_refuses_at_once_even_in_a_long_line() {
    let (limiter, start) = (Limiter::new(Quota::new()), Instant::now());
    limiter.block_for(secs(10));
    let hurried = RetryPolicy::builder().deadline_ms(60_000).build().unwrap();
    let calls =
        (0..5000).map(|_| with_http_retry(std::future::pending::<Result>, hurried).limit(&limiter));
    let block = async {
        sleep(secs(1)).await;
        limiter.block_for(secs(3600));
    };
    let (results, ()) = tokio::join!(join_all(calls), block);
    assert!(results.into_iter().all(|result| result.unwrap_err().kind() == ErrorKind::RateLimited));
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_refused_waiter_that_is_no_longer_polled_has_left_the_line() {
    #[ksef_retry(limit = limiter, deadline_ms = 15_000)]
    async fn job(limiter: &Limiter) -> Result {
        sleep(secs(9)).await;
        Ok(())
    }
    // So many refusals at once make the task give way in the middle of one.
    let limiter = Limiter::new(Quota::new().per(200, secs(10)));
    let jobs = stream::iter(0..400).map(|_| job(&limiter)).buffer_unordered(400);
    let (mut chunks, mut refused) = (jobs.ready_chunks(1000), 0);
    while let Some(chunk) = chunks.next().await {
        refused += chunk.iter().filter(|it| it.is_err()).count();
        if refused > 0 {
            drop(timeout(secs(60), limiter.acquire()).await.expect("the line moves"));
        }
    }
    assert_eq!(refused, 200);
}
