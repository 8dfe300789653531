use std::future::{pending, ready};
use std::task::Poll;

use futures_util::poll;
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    Breaker, ErrorKind, KsefApiError, Limiter, Quota, RetryPolicy, SendKsef, ksef_retry,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::support::{ClosedPort, Flaky, client_for, ms, once, secs, status, too_many};

fn within(deadline_ms: u64) -> RetryPolicy {
    RetryPolicy::builder().max_attempts(9).jitter_ms(0).deadline_ms(deadline_ms).build().unwrap()
}

async fn timed(call: impl Future<Output = Result>) -> (ErrorKind, u32, bool, u128) {
    let start = Instant::now();
    let error = call.await.unwrap_err();
    (error.kind(), error.attempts(), error.maybe_processed(), start.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn a_deadline_drops_the_running_attempt() {
    #[ksef_retry(deadline_ms = 8000)]
    async fn hang(flaky: &Flaky) -> Result {
        flaky.hit()?;
        pending().await
    }
    assert_eq!(
        timed(hang(&Flaky::with([too_many(2)]))).await,
        (ErrorKind::DeadlineExceeded, 2, true, 8000)
    );
    assert_eq!(
        timed(with_http_retry(pending, within(8000))).await,
        (ErrorKind::DeadlineExceeded, 1, true, 8000)
    );
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_end_in_time_is_never_begun() {
    let run = |flaky, deadline| async move {
        timed(with_http_retry(|| Flaky::call(&flaky), within(deadline))).await
    };
    assert_eq!(run(Flaky::failing(9), 3000).await, (ErrorKind::Server, 2, true, 1000));
    assert_eq!(run(Flaky::failing(9), 3001).await, (ErrorKind::Server, 3, true, 3000));
    // The capped wait of 30 s would fit, but the server would still be refusing.
    assert_eq!(
        run(Flaky::with([too_many(3600)]), 60_000).await,
        (ErrorKind::RateLimited, 1, false, 0)
    );
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_once_a_wait_has_overrun_the_deadline() {
    let flaky = Flaky::with([too_many(1)]);
    let mut call = std::pin::pin!(with_http_retry(|| ready(flaky.hit()), within(2000)));
    assert!(poll!(&mut call).is_pending());
    sleep(secs(2)).await;
    assert_eq!(timed(call).await, (ErrorKind::RateLimited, 1, false, 0));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_is_retried_and_starts_after_the_limiter() {
    #[ksef_retry(attempt_timeout_ms = 500, jitter_ms = 0, limit = limiter)]
    async fn hang(limiter: &Limiter) -> Result {
        pending().await
    }
    let limiter = Limiter::new(Quota::new());
    limiter.block_for(secs(10));
    assert_eq!(timed(hang(&limiter)).await, (ErrorKind::Timeout, 3, true, 10_000 + 3 * 500 + 3000));

    let both = RetryPolicy::builder()
        .jitter_ms(0)
        .attempt_timeout_ms(1000)
        .deadline_ms(2500)
        .build()
        .unwrap();
    assert_eq!(
        timed(with_http_retry(pending, both)).await,
        (ErrorKind::DeadlineExceeded, 2, true, 2500)
    );
}

#[tokio::test(start_paused = true)]
async fn the_librarys_error_is_complete_before_it_is_converted() {
    #[derive(Debug, PartialEq, retry_runtime::Classify)]
    struct Summary(u32, bool);
    impl From<KsefApiError> for Summary {
        fn from(error: KsefApiError) -> Self {
            Self(error.attempts(), error.maybe_processed())
        }
    }
    #[ksef_retry(attempt_timeout_ms = 500)]
    async fn hang() -> Result<(), Summary> {
        pending().await
    }
    assert_eq!(hang().await, Err(Summary(3, true)));
}

#[tokio::test(start_paused = true)]
async fn inner_calls_keep_to_an_outer_deadline() {
    #[ksef_retry(max_attempts = 9, jitter_ms = 0)]
    async fn plain(flaky: &Flaky) -> Result {
        flaky.call().await
    }
    #[ksef_retry(deadline_ms = 2500)]
    async fn outer(inner: impl AsyncFn() -> Result) -> Result {
        inner().await
    }
    let expected = (ErrorKind::Server, 2, true, 1000);
    let flaky = &Flaky::failing(99);
    assert_eq!(timed(outer(async || plain(flaky).await)).await, expected);
    assert_eq!(
        timed(outer(async || with_http_retry(|| flaky.call(), within(60_000)).await)).await,
        expected
    );
    let untimed = RetryPolicy::builder().jitter_ms(0).build().unwrap();
    assert_eq!(
        timed(outer(async || with_http_retry(|| flaky.call(), untimed).await)).await,
        expected
    );

    // A call that only shares the task has no deadline.
    let neighbour = Flaky::failing(4);
    let (_, result) = tokio::join!(outer(async || pending().await), plain(&neighbour));
    assert!(result.is_ok());
}

#[tokio::test(start_paused = true)]
async fn cancel_ends_the_call_wherever_it_is() {
    #[ksef_retry(cancel = sleep(ms(after)), limit = limiter)]
    async fn call(after: u64, flaky: &Flaky, limiter: &Limiter) -> Result {
        flaky.hit()?;
        pending().await
    }
    let (open, blocked) = (Limiter::new(Quota::new()), Limiter::new(Quota::new()));
    blocked.block_for(secs(60));
    assert_eq!(
        timed(call(300, &Flaky::failing(0), &open)).await,
        (ErrorKind::Cancelled, 1, true, 300)
    );
    assert_eq!(
        timed(call(300, &Flaky::failing(0), &blocked)).await,
        (ErrorKind::Cancelled, 0, false, 300)
    );
    assert_eq!(
        timed(call(300, &Flaky::with([too_many(5)]), &open)).await,
        (ErrorKind::Cancelled, 1, false, 300)
    );

    let untouched = || -> std::future::Ready<Result> { panic!("no attempt was expected") };
    let call = with_http_retry(untouched, RetryPolicy::default()).cancel(ready(()));
    assert_eq!(timed(call).await, (ErrorKind::Cancelled, 0, false, 0));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_call_at_any_point_leaves_nothing_behind() {
    #[ksef_retry(deadline_ms = 5000, attempt_timeout_ms = 2000, idempotent = false, limit = limiter, breaker = breaker)]
    async fn call(flaky: &Flaky, limiter: &Limiter, breaker: &Breaker) -> Result {
        sleep(ms(200)).await;
        flaky.hit()
    }
    for drop_after in (50..2900).step_by(100) {
        let (limiter, breaker) = (Limiter::new(Quota::new().per_second(1)), Breaker::new());
        limiter.block_for(ms(300));
        let flaky = Flaky::with([too_many(1), too_many(1), status(500)]);
        assert!(timeout(ms(drop_after), call(&flaky, &limiter, &breaker)).await.is_err());

        // No write or deadline lingers on this thread, and nobody is left in the line.
        let next = Flaky::with([status(503).with_retry_after(secs(20))]);
        with_http_retry(|| next.call(), RetryPolicy::default()).await.unwrap();
        assert!(matches!(poll!(std::pin::pin!(limiter.acquire())), Poll::Ready(_)));
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_leaves_no_timer() {
    use std::sync::Arc;
    struct Task;
    impl std::task::Wake for Task {
        fn wake(self: Arc<Self>) {
            panic!("nothing was due");
        }
    }
    let (limiter, flaky) = (Limiter::new(Quota::new()), Flaky::failing(1));
    limiter.block_for(secs(2));
    let calls: [std::pin::Pin<Box<dyn Future<Output = Result>>>; 3] = [
        Box::pin(with_http_retry(pending, within(5000))),
        Box::pin(with_http_retry(|| ready(flaky.hit()), within(5000))),
        Box::pin(with_http_retry(pending, within(5000)).limit(&limiter)),
    ];
    for mut call in calls {
        let task = Arc::new(Task);
        assert!(
            call.as_mut()
                .poll(&mut std::task::Context::from_waker(&task.clone().into()))
                .is_pending()
        );
        assert!(Arc::strong_count(&task) > 1);
        drop(call);
        assert_eq!(Arc::strong_count(&task), 1);
    }
}

#[tokio::test]
async fn a_deadline_ends_a_body_that_uses_up_the_cooperative_budget() {
    #[ksef_retry(max_attempts = 1, deadline_ms = 50)]
    async fn busy() -> Result {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    }
    let error = timeout(secs(30), busy()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_a_body_that_loops_on_refusals() {
    #[ksef_retry(deadline_ms = 5000)]
    async fn stubborn(work: impl AsyncFn() -> Result) -> Result {
        sleep(secs(5)).await;
        for _ in 0..10_000 {
            work().await.unwrap_err();
        }
        panic!("the body was never dropped");
    }
    let (http, closed) = (reqwest::Client::new(), ClosedPort::new());
    let request = async || http.get(closed.url()).send_ksef().await.map(drop);
    let call = async || with_http_retry(|| ready(Ok(())), within(60_000)).await;
    assert_eq!(timed(stubborn(request)).await.0, ErrorKind::DeadlineExceeded);
    assert_eq!(timed(stubborn(call)).await.0, ErrorKind::DeadlineExceeded);
    let cancelled = async || with_http_retry(|| ready(Ok(())), once()).cancel(async {}).await;
    assert_eq!(timed(stubborn(cancelled)).await.0, ErrorKind::DeadlineExceeded);
}

#[tokio::test]
async fn a_deadline_ends_a_hanging_request_and_a_slow_body() {
    #[ksef_retry(base_delay_ms = 10, deadline_ms = 200)]
    async fn get(http: &reqwest::Client, url: &str) -> Result {
        http.get(url).send_ksef().await.map(drop)
    }
    let ksef = StandIn::unlimited().await;
    for fault in [Fault::Hang, Fault::Trickle(200), Fault::Trickle(503)] {
        ksef.script("/", [fault]);
        let (kind, attempts, maybe_processed, _) = timed(get(&client_for(&ksef), ksef.url())).await;
        assert_eq!((kind, attempts, maybe_processed), (ErrorKind::DeadlineExceeded, 1, true));
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_wins_over_an_equal_attempt_timeout() {
    let equal = RetryPolicy::builder().attempt_timeout_ms(2000).deadline_ms(2000).build().unwrap();
    let call = timeout(secs(9), with_http_retry(pending::<Result>, equal));
    assert_eq!(call.await.unwrap().unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn on_retry_sees_a_timeout_that_the_library_made() {
    #[ksef_retry(attempt_timeout_ms = 500, on_retry = |error, retry| seen.push((error.kind(), retry.attempt)))]
    async fn hang(seen: &mut Vec<(ErrorKind, u32)>) -> Result {
        pending().await
    }
    let mut seen = Vec::new();
    hang(&mut seen).await.unwrap_err();
    assert_eq!(seen, [(ErrorKind::Timeout, 1), (ErrorKind::Timeout, 2)]);
}
