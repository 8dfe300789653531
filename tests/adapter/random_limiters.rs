//! Requests that each need some of several limiters, in any order.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use proptest::prelude::*;
use retry_runtime::{AccessToken, Limiter, Quota, RetryPolicy, with_http_retry};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::model::{Model, answer, plain_adapter};
use crate::support::{ms, on_paused_clock, secs, seeded};

/// The adapter's limiter, the call's, the number of requests, and the delay before the call.
type Job = (usize, usize, usize, u64);

async fn run(windows: &[(u32, u64)], jobs: &[Job]) {
    let limiter = |&(limit, length)| Limiter::new(Quota::new().per(limit, secs(length)));
    let limiters: Vec<_> = windows.iter().map(limiter).collect();
    let arrivals = Arc::new(Mutex::new(vec![Vec::new(); windows.len()]));
    let with_token = plain_adapter().token_source(async || {
        sleep(ms(30)).await;
        Ok(AccessToken::new("t").valid_for(secs(20)))
    });
    let job = async |&(of_adapter, of_call, requests, delay): &Job| {
        let arrivals = arrivals.clone();
        let model = Model::new(move |_| {
            for (at, times) in arrivals.lock().unwrap().iter_mut().enumerate() {
                times.extend([of_adapter, of_call].contains(&at).then(Instant::now));
            }
            async {
                sleep(ms(50)).await;
                answer(200, None)
            }
        });
        let adapter = with_token.clone().limit(&limiters[of_adapter]);
        let body = || async {
            for _ in 0..requests {
                model.get(&adapter, "/").await?;
            }
            Result::<()>::Ok(())
        };
        sleep(ms(delay)).await;
        with_http_retry(body, RetryPolicy::default()).limit(&limiters[of_call]).await.unwrap();
    };
    let start = Instant::now();
    timeout(secs(1 << 20), join_all(jobs.iter().map(job))).await.expect("no stall");

    // At any time some limiter is full, so it all takes no longer than one limiter after another.
    let mut bound = secs(5);
    for (&(limit, length), times) in windows.iter().zip(&*arrivals.lock().unwrap()) {
        let (limit, length) = (limit as usize, secs(length));
        assert!(times.windows(limit + 1).all(|it| it[limit] - it[0] >= length));
        bound += (length + ms(200)) * u32::try_from(times.len().div_ceil(limit)).unwrap();
    }
    assert!(start.elapsed() <= bound, "{:?} against {bound:?}", start.elapsed());
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn no_window_is_exceeded_and_no_slot_is_wasted(
        windows in [(1..6_u32, 1..3_u64), (1..6, 1..100), (1..6, 1..4000)],
        jobs in prop::collection::vec((0..3_usize, 0..3_usize, 1..4_usize, 0..3000_u64), 1..25),
    ) {
        on_paused_clock(run(&windows, &jobs));
    }
}
