//! What the clock of `attempt_timeout_ms` counts.

use std::future::pending;

use futures_util::{StreamExt, poll, stream};
use ksef_stand_in::Fault;
use retry_runtime::{
    ErrorKind, Limiter, PollPolicy, Progress, Quota, RetryPolicy, ksef_retry, poll_until,
    with_http_retry,
};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::api::Api;
use crate::support::{Flaky, ms, secs, too_many};

#[ksef_retry(limit = limiter)]
async fn paced(limiter: &Limiter) -> Result {
    sleep(ms(100)).await;
    Ok(())
}

/// Runs one attempt with 30 s. Gives whether it timed out, and when it ended.
async fn within_30_s(body: impl AsyncFn() -> Result) -> (bool, u64) {
    #[ksef_retry(max_attempts = 1, attempt_timeout_ms = 30_000)]
    async fn call(body: impl AsyncFn() -> Result) -> Result {
        body().await
    }
    let start = Instant::now();
    let timed_out = call(body).await.is_err_and(|error| error.kind() == ErrorKind::Timeout);
    (timed_out, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn it_stands_still_in_a_queue_and_a_real_hang_still_times_out() {
    for (hangs, expected) in [(false, (false, 60)), (true, (true, 90))] {
        let limiter = Limiter::new(Quota::new().per_minute(16));
        let body = async || {
            for _ in 0..17 {
                paced(&limiter).await?;
            }
            if hangs { pending().await } else { Ok(()) }
        };
        assert_eq!(within_30_s(body).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn it_starts_anew_after_an_inner_wait() {
    let flaky = Flaky::with([too_many(25), too_many(25)]);
    let retrying = async || {
        sleep(secs(20)).await;
        with_http_retry(|| flaky.call(), RetryPolicy::default()).await?;
        pending().await
    };
    assert_eq!(within_30_s(retrying).await, (true, 20 + 50 + 30));

    let start = Instant::now();
    let check = || async {
        Ok(if start.elapsed() > secs(100) { Progress::Done(()) } else { Progress::Pending })
    };
    assert!(!within_30_s(async || poll_until(PollPolicy::default(), check).await).await.0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_dropped_or_no_longer_polled_does_not_stop_it_for_good() {
    for (is_dropped, latest) in [(true, 30), (false, 30 + 62)] {
        let limiter = Limiter::new(Quota::new().per_minute(1));
        drop(limiter.acquire().await);
        let body = async || {
            let mut waiting = Some(stream::iter([paced(&limiter)]).buffered(1));
            assert!(poll!(waiting.as_mut().unwrap().next()).is_pending());
            waiting.take_if(|_| is_dropped);
            pending().await
        };
        let (timed_out, at) = within_30_s(body).await;
        assert!(timed_out && (30..=latest).contains(&at), "{at}");
    }
}

#[tokio::test]
async fn it_restarts_with_each_request() {
    let (api, policy) =
        (Api::start().await, RetryPolicy::builder().attempt_timeout_ms(600).build().unwrap());
    let slow_loop = || async {
        for _ in 0..5 {
            api.read().await?;
            sleep(ms(200)).await;
        }
        Result::<()>::Ok(())
    };
    with_http_retry(slow_loop, policy).await.unwrap();
    assert_eq!(api.seen("/"), 5);
}

#[tokio::test]
async fn a_first_request_that_hangs_beside_another_is_retried_in_place() {
    let policy = RetryPolicy::builder().base_delay_ms(1).attempt_timeout_ms(300).build().unwrap();
    let api = Api::start().await;
    api.ksef.script("-a", [Fault::Hang]);
    let both = || futures_util::future::try_join_all(["a", "b"].map(|name| api.download(name)));
    with_http_retry(both, policy).await.unwrap();
    assert_eq!((api.seen("-a"), api.seen("-b")), (2, 1));
}

#[tokio::test]
async fn the_deadline_bounds_retries_in_place() {
    let (api, policy) =
        (Api::start().await, RetryPolicy::builder().deadline_ms(20_000).build().unwrap());
    api.ksef.script("/ksef/", [Fault::TooManyRequests(25)]);
    let flow = || async { api.read().await.and(api.download("a").await) };
    let error = with_http_retry(flow, policy).await.unwrap_err();
    assert_eq!((error.status_code(), api.seen("/")), (Some(429), 2));
}
