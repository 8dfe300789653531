//! Fetching and renewing the token, on a paused clock.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{FutureExt, poll};
use retry_runtime::{
    AccessToken, Adapter, Breaker, BreakerState, Classify, ErrorKind, KsefApiError, KsefLimiters,
    Limiter, Quota, RetryPolicy, ksef_retry, with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::model::{BASE, Model, answer, plain_adapter, token_of};
use crate::support::{ms, once, secs, status};

/// An adapter whose source runs `fetch` with the number of the fetch, and the count of them.
pub fn counting<F>(
    adapter: Adapter,
    fetch: impl Fn(u32) -> F + Send + Sync + 'static,
) -> (Adapter, impl Fn() -> u32)
where
    F: Future<Output = Result<AccessToken>> + Send + 'static,
{
    let fetches = Arc::new(AtomicU32::new(0));
    let count = fetches.clone();
    let adapter = adapter.token_source(move || fetch(count.fetch_add(1, Ordering::Relaxed) + 1));
    (adapter, move || fetches.load(Ordering::Relaxed))
}

pub async fn slowly(number: u32) -> Result<AccessToken> {
    sleep(secs(5)).await;
    Ok(AccessToken::new(number.to_string()).valid_for(secs(900)))
}

#[tokio::test(start_paused = true)]
async fn a_thousand_callers_with_an_expired_token_cause_one_fetch() {
    let cases = [
        ("works", None),
        ("fails", Some(ErrorKind::Auth)),
        ("hangs", Some(ErrorKind::Timeout)),
        ("panics", Some(ErrorKind::Auth)),
    ];
    for (how, expected) in cases {
        let (adapter, fetches) = counting(plain_adapter(), move |number| async move {
            match how {
                _ if number == 1 => slowly(number).await,
                "fails" => Err(status(401)),
                "hangs" => pending().await,
                "panics" => panic!("on purpose"),
                _ => slowly(number).await,
            }
        });
        let model = Model::scripted([]);
        model.get(&adapter, "/").await.unwrap();
        sleep(secs(900)).await;
        let url = format!("{BASE}/write");
        let write = async || model.send(&adapter, "POST", &url, Bytes::new()).await;
        let mut results = join_all((0..1000).map(|_| write())).await;
        for _ in 0..1000 {
            results.push(write().await);
            if how == "hangs" {
                break;
            }
        }
        for error in results.into_iter().map(Result::err) {
            assert_eq!(error.as_ref().map(KsefApiError::kind), expected, "{how}");
            assert!(error.is_none_or(|error| !error.maybe_processed()));
        }
        assert_eq!(fetches(), 2, "{how}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transient_failure_of_the_source_is_retried_even_for_a_write() {
    let (adapter, fetches) = counting(plain_adapter(), async |number| {
        if number == 1 { Err(status(503)) } else { slowly(number).await }
    });
    let (model, url) = (Model::scripted([]), format!("{BASE}/write"));
    let writes = (0..1000).map(|_| model.send(&adapter, "POST", &url, Bytes::new()));
    assert!(join_all(writes).await.iter().all(Result::is_ok));
    assert_eq!((fetches(), model.arrivals().len()), (2, 1000));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_outlives_the_caller_that_began_it() {
    let ((adapter, fetches), model) = (counting(plain_adapter(), slowly), Model::scripted([]));
    assert!(timeout(secs(1), model.get(&adapter, "/")).await.is_err());
    let mut unpolled = Box::pin(model.get(&adapter, "/"));
    assert!(poll!(&mut unpolled).is_pending());
    let start = Instant::now();
    model.get(&adapter, "/").await.unwrap();
    assert_eq!((fetches(), start.elapsed()), (1, secs(4)));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_is_no_part_of_a_callers_attempt() {
    #[ksef_retry(attempt_timeout_ms = 1000)]
    async fn call(model: &Model, adapter: &Adapter, runs: &AtomicU32) -> Result {
        model.get(adapter, "/").await?;
        if runs.fetch_add(1, Ordering::Relaxed) == 0 { Err(status(503)) } else { Ok(()) }
    }
    let (model, runs) = (Model::scripted([]), AtomicU32::new(0));
    let login = model.clone();
    let adapter = plain_adapter().token_source(move || {
        let login = login.clone();
        async move {
            login.send(&plain_adapter(), "POST", &format!("{BASE}/login"), Bytes::new()).await?;
            slowly(1).await
        }
    });
    call(&model, &adapter, &runs).await.expect("neither its time nor its write counts");

    let (hanging, _) = counting(plain_adapter(), |_| pending());
    let (start, hurried) =
        (Instant::now(), RetryPolicy::builder().deadline_ms(3000).build().unwrap());
    let error = model.get(&hanging.policy(hurried), "/").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.maybe_processed(), start.elapsed()),
        (ErrorKind::DeadlineExceeded, false, secs(3))
    );
}

#[tokio::test(start_paused = true)]
async fn it_is_read_after_the_wait_for_a_slot_and_renewed_before_it_expires() {
    let limiter = Limiter::new(Quota::new());
    let ((adapter, _), model) =
        (counting(plain_adapter().limit(&limiter), slowly), Model::scripted([]));
    for wait in [0, 830, 20] {
        sleep(secs(wait)).await;
        model.get(&adapter, "/").await.unwrap();
    }
    limiter.block_for(secs(3600));
    model.get(&adapter, "/").await.unwrap();
    assert_eq!(model.tokens(), ["1", "1", "2", "3"]);
}

#[tokio::test(start_paused = true)]
async fn the_old_token_serves_while_an_early_renewal_fails() {
    let (adapter, fetches) =
        counting(
            plain_adapter(),
            async |number| if number == 1 { slowly(1).await } else { Err(status(401)) },
        );
    let model = Model::scripted([]);
    for (wait, works) in [(0, true), (870, true), (0, true), (30, false)] {
        sleep(secs(wait)).await;
        assert_eq!(model.get(&adapter, "/").await.is_ok(), works);
    }
    assert_eq!(fetches(), 3);
}

#[tokio::test(start_paused = true)]
async fn tokens_as_people_give_them() {
    let model = Model::scripted([]);
    for (text, lifetime) in
        [("t", secs(0)), ("\u{feff}t\r\n", std::time::Duration::MAX), (" bearer  t", secs(60))]
    {
        let (adapter, fetches) = counting(plain_adapter(), move |_| async move {
            Ok(AccessToken::new(text).valid_for(lifetime))
        });
        assert!(
            join_all((0..10).map(|_| model.get(&adapter, "/"))).await.iter().all(Result::is_ok)
        );
        assert_eq!(fetches(), 1);
    }
    assert_eq!(model.tokens(), ["t"; 30]);
    for text in [" ", "s3cr3t\nvalue"] {
        let adapter =
            plain_adapter().token_source(move || async move { Ok(AccessToken::new(text)) });
        let error = format!(
            "{:?} {:?}",
            model.get(&adapter, "/").await.unwrap_err(),
            AccessToken::new(text)
        );
        assert!(error.contains("empty or has control characters") && !error.contains("s3cr3t"));
    }
}

/// An adapter whose source sends through a clone of `adapter`.
fn logging_in(adapter: &Adapter, model: &Model) -> Adapter {
    let (anonymous, model) = (adapter.clone(), model.clone());
    adapter.clone().token_source(move || {
        let (anonymous, model) = (anonymous.clone(), model.clone());
        async move {
            model.get(&anonymous, "/login").await.map(|_| AccessToken::new("t").valid_for(secs(20)))
        }
    })
}

#[tokio::test(start_paused = true)]
async fn a_source_on_the_same_limiter_never_stalls() {
    let (limiter, model, start) =
        (Limiter::new(Quota::new().per_second(1)), Model::scripted([]), Instant::now());
    let adapter = logging_in(&plain_adapter().limit(&limiter), &model);
    let calls =
        (0..10).map(|_| with_http_retry(|| model.get(&adapter, "/"), once()).limit(&limiter));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!((model.arrivals().len(), start.elapsed().as_secs()), (11, 10));
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_outlasts_the_token_ends_by_itself() {
    for is_on_the_call_too in [false, true] {
        let (breaker, is_down) =
            (Breaker::new().failure_threshold(1), Arc::new(AtomicBool::new(false)));
        let down = is_down.clone();
        let model = Model::new(move |_| {
            std::future::ready(answer(if down.load(Ordering::Relaxed) { 503 } else { 200 }, None))
        });
        let adapter = logging_in(&plain_adapter().breaker(&breaker), &model);
        let on_call = if is_on_the_call_too { breaker.clone() } else { Breaker::new() };
        let call = || with_http_retry(|| model.get(&adapter, "/"), once()).breaker(&on_call);
        call().await.unwrap();
        is_down.store(true, Ordering::Relaxed);
        for _ in 0..4 {
            call().await.unwrap_err();
            sleep(ms(30_001)).await;
        }
        is_down.store(false, Ordering::Relaxed);
        call().await.unwrap();
        assert_eq!(breaker.state(), BreakerState::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_needs_its_own_token_is_told_so() {
    let (cell, model) = (Arc::new(OnceLock::<Adapter>::new()), Model::scripted([]));
    let own = (cell.clone(), model.clone());
    let adapter = cell.get_or_init(|| {
        plain_adapter().token_source(move || {
                let (cell, model) = own.clone();
                async move {
                    model.get(cell.get().unwrap(), "/login").await.map(|_| AccessToken::new("t"))
                }
            })
    });
    assert!(model.get(adapter, "/").await.unwrap_err().message().contains("a clone made before"));
}

#[tokio::test(start_paused = true)]
async fn a_token_that_was_never_used_still_expires() {
    let ((adapter, _), model) = (counting(plain_adapter(), slowly), Model::scripted([]));
    assert!(timeout(secs(1), model.get(&adapter, "/")).await.is_err());
    sleep(secs(1000)).await;
    model.get(&adapter, "/").await.unwrap();
    assert_eq!(model.tokens(), ["2"]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waited_for_a_token_does_not_send_it_stale() {
    let ((adapter, _), model) = (counting(plain_adapter(), slowly), Model::scripted([]));
    let limiter = Limiter::new(Quota::new());
    let paced = adapter.clone().limit(&limiter);
    let block = async {
        sleep(secs(1)).await;
        limiter.block_for(secs(1000));
    };
    let (late, early, ()) = tokio::join!(model.get(&paced, "/"), model.get(&adapter, "/"), block);
    late.and(early).unwrap();
    assert_eq!(model.tokens(), ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_with_no_clear_answer_leaves_the_request_unsent() {
    let (adapter, _) = counting(plain_adapter().policy(once()), async |_| Err(status(504)));
    let error = Model::scripted([]).get(&adapter, "/").await.unwrap_err();
    assert!(error.classify().is_not_sent() && !error.maybe_processed());
}

#[tokio::test(start_paused = true)]
async fn the_request_after_a_401_takes_a_slot_of_its_own() {
    let limited = plain_adapter().limit(Limiter::new(Quota::new().per_minute(1)));
    let ((adapter, _), model) = (counting(limited, slowly), Model::scripted([401]));
    model.get(&adapter, "/").await.unwrap();
    let arrivals = model.arrivals();
    assert!(arrivals[1].at - arrivals[0].at >= secs(60));
}

#[tokio::test(start_paused = true)]
async fn the_request_after_a_401_gets_a_good_token_however_long_it_waits() {
    let start = Instant::now();
    // A token is the second at which it was made, and lasts 15 minutes.
    let model = Model::new(move |request| {
        let made = secs(token_of(&request).unwrap().parse().unwrap());
        let status = if start.elapsed() < made + secs(900) { 200 } else { 401 };
        sleep(ms(50)).map(move |()| answer(status, None))
    });
    let adapter = Adapter::ksef(BASE, KsefLimiters::new().context("a")).unwrap();
    let (adapter, _) = counting(adapter, move |_| async move {
        Ok(AccessToken::new(start.elapsed().as_secs().to_string()))
    });
    let results = join_all((0..500).map(|_| model.get(&adapter, "/invoices/ksef/1"))).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 0);
}
