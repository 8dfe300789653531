use std::sync::Arc;

use futures_util::future::join_all;
use retry_runtime::{Coalescer, ErrorKind, ksef_retry};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::Result;
use crate::support::{Flaky, ms, secs};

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
