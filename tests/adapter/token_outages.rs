//! Tokens under long lines, outages and other runtimes.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use futures_util::future::join_all;
use retry_runtime::{
    AccessToken, Adapter, Breaker, BreakerState, KsefLimiters, Limiter, Quota, with_http_retry,
};
use tokio::time::{Instant, sleep, timeout};

use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{counting_polls, ms, on_paused_clock, once, secs, status, too_many};
use crate::token::{counting, slowly};

/// Gives how many downloads failed, how often all were polled, and the hours they took. An hour in,
/// the refresh route gives `refusal` for this many seconds.
async fn line_of(downloads: usize, refusal: u16, seconds: u64) -> (usize, u64, u64) {
    let start = Instant::now();
    let model = Model::new(move |request| async move {
        sleep(ms(50)).await;
        let is_out = (3600..3600 + seconds).contains(&start.elapsed().as_secs());
        answer(
            if is_out && request.uri().path().ends_with("/refresh") { refusal } else { 200 },
            None,
        )
    });
    let login = (model.clone(), Adapter::ksef(BASE, KsefLimiters::new().context("a")).unwrap());
    let adapter = login.1.clone().token_source(move || {
        let (model, anonymous) = login.clone();
        async move {
            model
                .send(&anonymous, "POST", &format!("{BASE}/auth/token/refresh"), "".into())
                .await?;
            Ok(AccessToken::new("t").valid_for(secs(900)))
        }
    });
    let polls = Arc::new(AtomicU64::new(0));
    let tasks = (0..downloads).map(|_| {
        let (model, adapter, polls) = (model.clone(), adapter.clone(), polls.clone());
        tokio::spawn(async move {
            counting_polls(&polls, model.get(&adapter, "/invoices/ksef/1")).await
        })
    });
    let failed =
        join_all(tasks).await.into_iter().filter(|it| it.as_ref().unwrap().is_err()).count();
    (failed, Arc::into_inner(polls).unwrap().into_inner(), start.elapsed().as_secs() / 3600)
}

#[tokio::test(start_paused = true)]
async fn only_requests_whose_turn_has_come_fail_in_an_outage() {
    // 16 turns come in a minute, and 64 in an hour.
    for (seconds, most) in [(15, 16), (3000, 64)] {
        let (failed, _, hours) = line_of(1000, 503, seconds).await;
        assert!(failed <= most && hours == 15, "{failed} in {hours} h");
    }
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_fails_the_line_at_once() {
    let (failed, _, hours) = line_of(1000, 400, 15).await;
    assert_eq!((failed, hours), (1000 - 64, 1));
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_line_costs_ten_times_the_work() {
    let (short, long) = (line_of(500, 200, 0).await, line_of(5000, 200, 0).await);
    // A waiter's fallback alarm backs off, so a longer wait adds a poll or two.
    assert!(long.0 == 0 && long.1 <= 14 * short.1, "{short:?} {long:?}");
}

#[tokio::test(start_paused = true)]
async fn a_blip_of_the_source_costs_no_slot() {
    let limited = plain_adapter().limit(Limiter::new(Quota::new().per_hour(2)));
    let (adapter, _) =
        counting(
            limited,
            async |number| if number == 1 { Err(status(503)) } else { slowly(number).await },
        );
    let (model, start) = (Model::scripted([]), Instant::now());
    assert!(join_all((0..3).map(|_| model.get(&adapter, "/"))).await.iter().all(Result::is_ok));
    assert!(model.arrivals()[1].at - start < secs(10));
}

#[tokio::test(start_paused = true)]
async fn a_route_that_refuses_every_token_causes_a_fetch_a_second() {
    let (adapter, fetches) = counting(plain_adapter(), async |_| Ok(AccessToken::new("t")));
    let model = Model::scripted(std::iter::repeat(401));
    for _ in 0..100 {
        assert_eq!(model.get(&adapter, "/").await.unwrap_err().status_code(), Some(401));
        sleep(ms(50)).await;
    }
    assert!((5..=6).contains(&fetches()), "{}", fetches());
}

#[test]
fn a_fetch_on_a_runtime_that_is_idle_or_gone_is_made_again() {
    for is_dropped in [false, true] {
        let (adapter, fetches) = counting(plain_adapter(), async |number| {
            if number == 1 { pending().await } else { slowly(number).await }
        });
        let (model, mut builder) =
            (Model::scripted([]), tokio::runtime::Builder::new_current_thread());
        let mut first = Some(builder.enable_time().start_paused(true).build().unwrap());
        let begin = async { timeout(ms(1), model.get(&adapter, "/")).await };
        assert!(first.as_ref().unwrap().block_on(begin).is_err());
        first.take_if(|_| is_dropped);
        on_paused_clock(async { timeout(secs(10), model.get(&adapter, "/")).await })
            .unwrap()
            .unwrap();
        drop(first);
        assert_eq!((fetches(), model.tokens()), (2, vec!["2".to_owned()]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_blocks_its_thread_is_not_run_twice() {
    let gate = Arc::new(std::sync::Barrier::new(2));
    let inner = gate.clone();
    let (adapter, fetches) = counting(plain_adapter(), move |number| {
        _ = (number == 1).then(|| [inner.wait(), inner.wait()]);
        slowly(number)
    });
    let (model, shared) = (Model::scripted([]), adapter.clone());
    let first = std::thread::spawn(move || on_paused_clock(Model::scripted([]).get(&shared, "/")));
    gate.wait();
    assert!(timeout(secs(60), model.get(&adapter, "/")).await.is_err());
    gate.wait();
    assert_eq!((first.join().unwrap().is_ok(), fetches()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_slow_failure_of_the_source_spares_those_who_gave_their_slots_back() {
    let (model, start) = (Model::scripted([]), Instant::now());
    let limited = plain_adapter().limit(Limiter::new(Quota::new().per_minute(2)));
    let adapter = limited.policy(once()).token_source(move || async move {
        if start.elapsed() > secs(80) {
            return Ok(AccessToken::new("t"));
        }
        sleep(secs(80)).await;
        Err(status(503))
    });
    let results = join_all((0..20).map(|_| model.get(&adapter, "/"))).await;
    assert_eq!(results.iter().filter(|it| it.is_err()).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_failure_of_the_source_is_no_outage_however_many_wait_for_it() {
    let (model, breaker) = (Model::scripted([]), Breaker::new());
    let adapter = plain_adapter().token_source(async || Err(status(503)));
    let call = |_| with_http_retry(|| model.get(&adapter, "/"), once()).breaker(&breaker);
    assert!(join_all((0..10).map(call)).await.iter().all(Result::is_err));
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_block_that_comes_during_the_wait_for_a_token_is_kept() {
    let (limiter, model) = (Limiter::new(Quota::new().per_second(5)), Model::scripted([]));
    let ((adapter, _), start) = (counting(plain_adapter().limit(&limiter), slowly), Instant::now());
    let block = async {
        sleep(secs(1)).await;
        limiter.block_for(secs(20));
    };
    tokio::join!(model.get(&adapter, "/"), block).0.unwrap();
    assert_eq!(model.arrivals()[0].at - start, secs(21));
}

#[tokio::test(start_paused = true)]
async fn what_the_source_sends_goes_before_the_line_which_keeps_its_order() {
    let limited = plain_adapter().limit(Limiter::new(Quota::new().per_minute(1)));
    let (model, start) = (Model::scripted([]), Instant::now());
    let login = (model.clone(), limited.clone());
    let (adapter, _) = counting(limited, move |_| {
        let (model, anonymous) = login.clone();
        async move { model.get(&anonymous, "/").await.map(|_| AccessToken::new("t")) }
    });
    let sent = (0..200).map(|_| async {
        model.get(&adapter, "/").await.unwrap();
        start.elapsed().as_secs() / 60
    });
    assert!(join_all(sent).await.into_iter().eq(1..=200));
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_turn_has_come_gets_the_sources_first_error() {
    let (adapter, fetches) = counting(plain_adapter().policy(once()), async |number| {
        sleep(secs(5)).await;
        if number == 1 { Err(status(503)) } else { Ok(AccessToken::new("t")) }
    });
    let (limiter, start) = (Limiter::new(Quota::new().per_minute(1)), Instant::now());
    let error = Model::scripted([]).get(&adapter.limit(limiter), "/").await.unwrap_err();
    assert_eq!((error.status_code(), fetches(), start.elapsed()), (Some(503), 1, secs(5)));
}

#[tokio::test(start_paused = true)]
async fn a_token_of_unknown_lifetime_is_kept_until_it_is_refused() {
    let (adapter, fetches) = counting(plain_adapter(), async |_| Ok(AccessToken::new("t")));
    let model = Model::scripted([]);
    for _ in 0..3 {
        model.get(&adapter, "/").await.unwrap();
        sleep(secs(3600)).await;
    }
    assert_eq!(fetches(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_429_of_the_source_blocks_no_limiter_of_its_callers() {
    let (limiter, start) = (Limiter::new(Quota::new()), Instant::now());
    let adapter = plain_adapter().limit(&limiter).token_source(async || Err(too_many(60)));
    Model::scripted([]).get(&adapter.policy(once()), "/").await.unwrap_err();
    drop(limiter.acquire().await);
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_gave_its_slot_back_for_a_slow_token_stays_before_the_line() {
    let limited = plain_adapter().limit(Limiter::new(Quota::new().per_minute(1)));
    let adapter = limited.token_source(async || {
        sleep(secs(40)).await;
        Ok(AccessToken::new("t"))
    });
    let (model, start) = (Model::scripted([]), Instant::now());
    let sent = (0..4).map(|_| async {
        model.get(&adapter, "/").await.unwrap();
        start.elapsed().as_secs()
    });
    assert_eq!(join_all(sent).await, [100, 40, 160, 220]);
}
