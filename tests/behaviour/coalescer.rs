use std::future::pending;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use ksef_stand_in::Fault;
use retry_runtime::{
    Coalescer, ErrorKind, Limiter, Quota, RetryPolicy, ksef_retry, with_http_retry,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::api::Api;
use crate::support::{Flaky, ms, once, secs};

type Shared = Coalescer<Arc<str>, Arc<usize>>;

/// Each caller gives its own number, if it is the one that runs.
fn callers(
    coalescer: &Shared,
    key: &Arc<str>,
    flaky: &Arc<Flaky>,
    panics: bool,
) -> Vec<JoinHandle<Result<Arc<usize>>>> {
    let caller = |number| {
        let (coalescer, key, flaky) = (coalescer.clone(), key.clone(), flaky.clone());
        let work = async move || {
            sleep(secs(1)).await;
            assert!(!panics || number > 0, "on purpose");
            flaky.hit().map(|()| Arc::new(number))
        };
        tokio::spawn(async move { coalescer.run(key, work).await })
    };
    (0..1000).map(caller).collect()
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_make_one_request_whatever_befalls_the_runner() {
    for (aborts, panics, runner) in [(false, false, 0), (true, false, 1), (false, true, 1)] {
        let (coalescer, key, flaky) =
            (Shared::new(), Arc::from("token"), Arc::new(Flaky::failing(0)));
        let mut calls = callers(&coalescer, &key, &flaky, panics);
        sleep(ms(500)).await;
        if aborts {
            calls[0].abort();
        }
        let mut results: Vec<_> = join_all(calls.split_off(1))
            .await
            .into_iter()
            .map(|call| call.unwrap().unwrap())
            .collect();
        assert!(results.iter().all(|result| **result == runner));
        assert_eq!((flaky.attempts(), calls.remove(0).await.is_ok()), (1, runner == 0));

        results.truncate(1);
        assert_eq!(
            (Arc::strong_count(&key), Arc::strong_count(&results[0])),
            (1, 1),
            "nothing is kept"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_shared_but_not_kept_and_keys_are_apart() {
    let (coalescer, flaky) = (Shared::new(), Arc::new(Flaky::failing(1)));
    let [a, b] = ["a", "b"].map(|key| join_all(callers(&coalescer, &key.into(), &flaky, false)));
    let results = a.await.into_iter().chain(b.await);
    assert_eq!(results.filter(|call| call.as_ref().unwrap().is_err()).count(), 1000);
    assert_eq!(*coalescer.run("a".into(), async || Ok(Arc::new(7))).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_comes_after_the_result_starts_afresh() {
    let coalescer = Coalescer::<(), u8>::new();
    let slow = async || {
        sleep(secs(1)).await;
        Ok(1)
    };
    let twice = async {
        (coalescer.run((), slow).await.unwrap(), coalescer.run((), async || Ok(2)).await.unwrap())
    };
    let (both, follower) = tokio::join!(biased; twice, coalescer.run((), async || Ok(3)));
    assert_eq!((both, follower.unwrap()), ((1, 2), 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_when_every_caller_is_dropped() {
    let (coalescer, key) = (Shared::new(), Arc::from("token"));
    let calls = callers(&coalescer, &key, &Arc::new(Flaky::failing(0)), false);
    sleep(ms(500)).await;
    calls.iter().for_each(JoinHandle::abort);
    join_all(calls).await;
    assert_eq!(Arc::strong_count(&key), 1);
}

#[tokio::test(start_paused = true)]
async fn one_callers_deadline_does_not_fail_the_others() {
    #[ksef_retry(attempt_timeout_ms = 30_000)]
    async fn refresh() -> Result<u8> {
        sleep(ms(500)).await;
        Ok(1)
    }
    #[ksef_retry(max_attempts = 1, deadline_ms = 100)]
    async fn hurried(coalescer: &Coalescer<(), u8>) -> Result<u8> {
        coalescer.run((), refresh).await
    }
    let coalescer = Coalescer::new();
    let (first, second) = tokio::join!(biased; hurried(&coalescer), coalescer.run((), refresh));
    assert_eq!((first.unwrap_err().kind(), second.unwrap()), (ErrorKind::DeadlineExceeded, 1));
}

#[tokio::test(start_paused = true)]
async fn a_runner_that_is_no_longer_polled_is_replaced_and_a_slow_one_is_not() {
    let (coalescer, flaky) = (Coalescer::<(), u8>::new(), &Flaky::failing(0));
    let run = |number, length| {
        coalescer.run((), async move || {
            sleep(length).await;
            flaky.hit().map(|()| number)
        })
    };
    let (mut paused, start) = (pin!(run(1, ms(100))), Instant::now());
    assert!(poll!(&mut paused).is_pending());
    assert_eq!((run(2, ms(100)).await.unwrap(), start.elapsed()), (2, ms(2100)));
    assert_eq!((paused.await.unwrap(), flaky.attempts()), (2, 1), "the old run goes no further");

    let (slow, follower) = tokio::join!(biased; run(3, secs(3600)), run(4, ms(100)));
    assert_eq!((slow.unwrap(), follower.unwrap()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_replaced_runner_goes_on_if_it_holds_what_the_new_one_needs() {
    let (coalescer, token) = (Coalescer::<(), u8>::new(), tokio::sync::Mutex::new(0));
    let refresh = || {
        coalescer.run((), async || {
            let mut token = token.lock().await;
            sleep(ms(100)).await;
            *token += 1;
            Ok(*token)
        })
    };
    let mut paused = pin!(refresh());
    assert!(poll!(&mut paused).is_pending());
    let resumed = sleep(secs(3)).then(|()| paused);
    let (old, new) = timeout(secs(4), async { tokio::join!(resumed, refresh()) }).await.unwrap();
    assert_eq!((old.unwrap(), new.unwrap()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn of_two_runners_only_one_writes() {
    let (coalescer, flaky) = (Coalescer::<(), ()>::new(), Flaky::failing(0));
    let run = || coalescer.run((), || sleep(ms(100)).then(|()| write(&flaky)));
    let mut paused = pin!(run());
    assert!(poll!(&mut paused).is_pending());
    let (old, new) = tokio::join!(sleep(ms(2150)).then(|()| paused), run());
    assert_eq!((old.is_ok(), new.is_ok(), flaky.attempts()), (true, true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_paused_follower_does_not_keep_the_lead_from_the_others() {
    let coalescer = Coalescer::<(), u8>::new();
    let mut runner = Box::pin(coalescer.run((), std::future::pending));
    let mut paused = pin!(coalescer.run((), async || Ok(1)));
    let mut awake = pin!(coalescer.run((), async || Ok(2)));
    assert!(poll!(&mut runner).is_pending() && poll!(&mut paused).is_pending());
    assert!(poll!(&mut awake).is_pending());
    drop(runner);
    assert_eq!(timeout(secs(2), awake).await.unwrap().unwrap(), 2);
}

#[ksef_retry(idempotent = false)]
async fn declared(work: impl AsyncFn() -> Result) -> Result {
    work().await
}

async fn unseen_write(flaky: &Flaky) -> Result {
    flaky.hit()?;
    sleep(ms(100)).await;
    Ok(())
}

async fn write(flaky: &Flaky) -> Result {
    declared(|| unseen_write(flaky)).await
}

#[tokio::test(start_paused = true)]
async fn a_paused_runner_that_has_written_is_not_replaced() {
    for is_declared_inside in [true, false] {
        let (coalescer, flaky) = (Coalescer::<(), ()>::new(), Flaky::failing(0));
        let run = async || {
            if is_declared_inside {
                coalescer.run((), || write(&flaky)).await
            } else {
                declared(|| coalescer.run((), || unseen_write(&flaky))).await
            }
        };
        let (mut paused, mut follower) = (pin!(run()), pin!(run()));
        assert!(poll!(&mut paused).is_pending());
        assert!(timeout(secs(60), &mut follower).await.is_err());
        paused.await.and(follower.await).unwrap();
        assert_eq!(flaky.attempts(), 1);
    }
}

#[tokio::test]
async fn every_caller_of_a_failed_read_retries() {
    #[ksef_retry(base_delay_ms = 1)]
    async fn read(api: &Api, coalescer: &Coalescer<(), ()>) -> Result {
        coalescer.run((), || api.read()).await
    }
    let (api, coalescer) = (Api::start().await, Coalescer::new());
    api.ksef.script("/", [Fault::Json(503)]);
    let results = join_all((0..5).map(|_| read(&api, &coalescer))).await;
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wait_in_a_run_that_a_run_follows_is_no_timeout() {
    let (coalescer, limiter) = (Coalescer::<u8, ()>::new(), Limiter::new(Quota::new()));
    limiter.block_for(secs(60));
    let paced = || with_http_retry(async || Ok(()), once()).limit(&limiter);
    let inner = || coalescer.run(0, paced);
    let policy = RetryPolicy::builder().max_attempts(1).attempt_timeout_ms(5000).build().unwrap();
    let outer = || with_http_retry(|| coalescer.run(1, inner), policy);
    tokio::try_join!(biased; inner(), outer(), outer()).unwrap();

    let own_key = || coalescer.run(2, || coalescer.run(2, pending));
    assert_eq!(with_http_retry(own_key, policy).await.unwrap_err().kind(), ErrorKind::Timeout);
}
