use std::future::pending;

use futures_util::FutureExt;
use futures_util::future::join_all;
use retry_runtime::{
    Breaker, BreakerState, Coalescer, ErrorKind, Limiter, Quota, RetryPolicy, ksef_retry,
    with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::support::{Flaky, ms, once, secs, status, too_many};

#[ksef_retry(max_attempts = 1, breaker = breaker)]
async fn answer(breaker: &Breaker, after: u64, code: u16) -> Result {
    sleep(secs(after)).await;
    if code == 200 { Ok(()) } else { Err(status(code)) }
}

async fn kind(call: impl Future<Output = Result>) -> Option<ErrorKind> {
    call.await.err().map(|error| error.kind())
}

async fn half_open() -> Breaker {
    let breaker = Breaker::new().failure_threshold(1);
    answer(&breaker, 0, 500).await.unwrap_err();
    sleep(secs(30)).await;
    assert_eq!(breaker.state(), BreakerState::HalfOpen);
    breaker
}

#[tokio::test(start_paused = true)]
async fn opens_after_five_failures_in_a_row() {
    let breaker = Breaker::new();
    for code in [200, 404, 429, 500] {
        for _ in 0..4 {
            answer(&breaker, 0, 503).await.unwrap_err();
        }
        assert_eq!(breaker.state(), BreakerState::Closed);
        drop(answer(&breaker, 0, code).await);
    }
    sleep(secs(10)).await;
    let error = answer(&breaker, 0, 200).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.retry_after(), error.attempts()),
        (ErrorKind::CircuitOpen, Some(secs(20)), 0)
    );
    assert!(!error.maybe_processed());
}

#[tokio::test(start_paused = true)]
async fn a_ten_minute_outage_costs_few_requests_and_ends_by_itself() {
    #[ksef_retry(breaker = breaker)]
    async fn call(breaker: Breaker, requests: std::sync::Arc<Flaky>, back_at: Instant) -> Result {
        sleep(ms(100)).await;
        if Instant::now() < back_at { requests.hit() } else { Ok(()) }
    }
    let (breaker, requests, back_at) =
        (Breaker::new(), std::sync::Arc::new(Flaky::failing(9999)), Instant::now() + secs(600));
    let mut calls = Vec::new();
    for _ in 0..640 {
        calls.push(tokio::spawn(call(breaker.clone(), requests.clone(), back_at)));
        sleep(secs(1)).await;
    }
    assert!((20..=30).contains(&requests.attempts()), "{}", requests.attempts());
    for call in calls.split_off(632) {
        call.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn one_probe_goes_through_and_any_answer_closes() {
    for (code, state) in [
        (200, BreakerState::Closed),
        (429, BreakerState::Closed),
        (401, BreakerState::Closed),
        (502, BreakerState::Open),
    ] {
        let breaker = half_open().await;
        let (_, second) =
            tokio::join!(biased; answer(&breaker, 1, code), kind(answer(&breaker, 0, 200)));
        assert_eq!((second, breaker.state()), (Some(ErrorKind::CircuitOpen), state));
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_cancelled_or_hanging_probe_makes_way() {
    let breaker = half_open().await;
    assert!(timeout(secs(1), answer(&breaker, 5, 200)).await.is_err());
    let cancelled = with_http_retry(pending, once()).breaker(&breaker).cancel(sleep(secs(1)));
    assert_eq!(
        (kind(cancelled).await, breaker.state()),
        (Some(ErrorKind::Cancelled), BreakerState::HalfOpen)
    );

    let later = async {
        sleep(secs(29)).await;
        assert_eq!(kind(answer(&breaker, 0, 200)).await, Some(ErrorKind::CircuitOpen));
        sleep(secs(1)).await;
        answer(&breaker, 0, 200).await.unwrap();
    };
    // The first probe's failure comes when it is old news.
    tokio::join!(answer(&breaker, 100, 500), later).0.unwrap_err();
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_from_before_the_outage_does_not_close_it() {
    let breaker = Breaker::new().failure_threshold(1);
    tokio::join!(answer(&breaker, 5, 200), answer(&breaker, 1, 500)).0.unwrap();
    assert_eq!(breaker.state(), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn an_attempt_cut_off_by_a_deadline_counts_even_an_outer_one() {
    let breaker = Breaker::new().failure_threshold(2);
    let hurried = RetryPolicy::builder().deadline_ms(2000).build().unwrap();
    assert_eq!(
        kind(with_http_retry(pending, hurried).breaker(&breaker)).await,
        Some(ErrorKind::DeadlineExceeded)
    );
    assert_eq!(
        kind(with_http_retry(|| answer(&breaker, 99, 200), hurried)).await,
        Some(ErrorKind::DeadlineExceeded)
    );
    assert_eq!(breaker.state(), BreakerState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_wait_for_a_retry_that_would_be_refused() {
    let (breaker, flaky, start) =
        (Breaker::new().failure_threshold(1), Flaky::failing(1), Instant::now());
    let call = || with_http_retry(|| flaky.call(), RetryPolicy::default());
    let error =
        call().breaker(&breaker).on_retry(|_, _| panic!("no retry was due")).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts(), error.maybe_processed(), start.elapsed()),
        (ErrorKind::Server, 1, true, ms(0))
    );

    let (brief, flaky) = (Breaker::new().failure_threshold(1).open_for(ms(500)), Flaky::failing(1));
    with_http_retry(|| flaky.call(), RetryPolicy::default()).breaker(&brief).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn it_is_checked_before_and_after_the_limiter_and_spends_no_slot() {
    let (breaker, limiter, start) = (
        Breaker::new().failure_threshold(1),
        Limiter::new(Quota::new().per_hour(1)),
        Instant::now(),
    );
    let call = || kind(with_http_retry(pending, once()).limit(&limiter).breaker(&breaker));
    limiter.block_for(secs(10));
    let (queued, _) = tokio::join!(call(), answer(&breaker, 1, 500));
    assert_eq!((queued, start.elapsed()), (Some(ErrorKind::CircuitOpen), secs(10)));

    let _still_free = limiter.acquire().now_or_never().unwrap();
    assert_eq!((call().await, start.elapsed()), (Some(ErrorKind::CircuitOpen), secs(10)));
}

#[tokio::test(start_paused = true)]
async fn an_inner_refusal_neither_opens_nor_closes_it() {
    let (breaker, shut) = (half_open().await, Limiter::new(Quota::new().per_hour(0)));
    let inner =
        || with_http_retry(|| async { Result::<()>::Err(too_many(1)) }, once()).limit(&shut);
    with_http_retry(inner, once()).breaker(&breaker).await.unwrap_err();
    assert_eq!(breaker.state(), BreakerState::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn its_state_can_be_awaited_and_turns_half_open_without_traffic() {
    let (breaker, start) = (Breaker::new().failure_threshold(1).open_for(secs(7)), Instant::now());
    let follow = async {
        let mut seen = vec![(BreakerState::Closed, 0)];
        for at in 0..3 {
            seen.push((breaker.changed_from(seen[at].0).await, start.elapsed().as_secs()));
        }
        seen
    };
    let traffic = async {
        answer(&breaker, 1, 500).await.unwrap_err();
        sleep(secs(19)).await;
        answer(&breaker, 0, 200).await.unwrap();
    };
    assert_eq!(
        tokio::join!(follow, traffic).0[1..],
        [(BreakerState::Open, 1), (BreakerState::HalfOpen, 8), (BreakerState::Closed, 20)]
    );
}

#[tokio::test(start_paused = true)]
async fn one_breaker_on_nested_calls_counts_once_and_closes_again() {
    let breaker = Breaker::new();
    let nested = |code| {
        with_http_retry(
            {
                let breaker = &breaker;
                move || answer(breaker, 1, code)
            },
            once(),
        )
        .breaker(&breaker)
    };
    for _ in 0..5 {
        assert_eq!(kind(nested(500)).await, Some(ErrorKind::Server));
    }
    for (code, state) in [(500, BreakerState::Open), (200, BreakerState::Closed)] {
        sleep(secs(30)).await;
        let (_, outsider) = tokio::join!(biased; nested(code), answer(&breaker, 0, 200));
        assert_eq!((outsider.unwrap_err().retry_after(), breaker.state()), (Some(secs(1)), state));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_in_an_inner_limiters_line_is_no_sign_of_an_outage() {
    let (breaker, limiter) = (Breaker::new().failure_threshold(1), Limiter::new(Quota::new()));
    let coalescer = Coalescer::<(), ()>::new();
    limiter.block_for(secs(999));
    // A shared run has no deadline of its own, so it joins the line.
    let queueing = || coalescer.run((), || with_http_retry(pending, once()).limit(&limiter));
    let hurried = RetryPolicy::builder().deadline_ms(5000).build().unwrap();
    assert_eq!(
        (kind(with_http_retry(queueing, hurried).breaker(&breaker)).await, breaker.state()),
        (Some(ErrorKind::DeadlineExceeded), BreakerState::Closed)
    );
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_refused_after_its_wait_ends_with_its_last_real_error() {
    let (breaker, start) = (Breaker::new().failure_threshold(2), Instant::now());
    let flaky = Flaky::with([status(503).with_request_id("id-1")]);
    let call = with_http_retry(|| flaky.call(), RetryPolicy::default()).breaker(&breaker);
    let opener = async {
        sleep(ms(500)).await;
        answer(&breaker, 0, 500).await
    };
    let error = tokio::join!(call, opener).0.unwrap_err();
    assert_eq!(
        (error.status_code(), error.request_id(), error.attempts()),
        (Some(503), Some("id-1"), 1)
    );
    assert_eq!(start.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outer_attribute_passes_on_the_error_that_opened_the_breaker() {
    #[ksef_retry(breaker = breaker)]
    async fn inner(breaker: &Breaker) -> Result {
        Err(status(503))
    }
    #[ksef_retry]
    async fn outer(breaker: &Breaker) -> Result {
        inner(breaker).await
    }
    assert_eq!(
        outer(&Breaker::new().failure_threshold(1)).await.unwrap_err().status_code(),
        Some(503)
    );
}

#[tokio::test(start_paused = true)]
async fn one_coalesced_failure_counts_once() {
    let (breaker, coalescer) = (Breaker::new().failure_threshold(2), Coalescer::<(), ()>::new());
    let down = || async {
        sleep(secs(1)).await;
        Err(status(503))
    };
    for state in [BreakerState::Closed, BreakerState::Open] {
        let call = || with_http_retry(|| coalescer.run((), down), once()).breaker(&breaker);
        assert!(join_all((0..5).map(|_| call())).await.iter().all(Result::is_err));
        assert_eq!(breaker.state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_error_says_nothing_of_the_service() {
    let missing = || std::io::Error::from(std::io::ErrorKind::NotFound);
    let breaker = half_open().await;
    let own = with_http_retry(|| async { Result::<()>::Err(missing().into()) }, once());
    own.breaker(&breaker).await.unwrap_err();
    let boxed = with_http_retry(|| async { Err::<(), _>(anyhow::Error::from(missing())) }, once());
    boxed.breaker(&breaker).await.unwrap_err();
    assert_eq!(breaker.state(), BreakerState::HalfOpen);
    answer(&breaker, 0, 200).await.expect("the next call is the probe");
}
