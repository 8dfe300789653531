//! Each request takes its own slot.

use futures_util::FutureExt;
use futures_util::future::join_all;
use ksef_stand_in::Fault;
use reqwest::Method;
use retry_runtime::{
    Group, KsefLimiters, Limiter, Quota, RateLimits, SendKsef, ksef_retry, with_http_retry,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::api::{Api, retried};
use crate::support::{ms, once, quick, secs};

fn free_slots(limiter: &Limiter) -> usize {
    let take = || tokio::task::coop::unconstrained(limiter.acquire()).now_or_never();
    std::iter::from_fn(take).count()
}

#[tokio::test]
async fn two_hundred_logins_of_three_requests_draw_no_429() {
    #[ksef_retry(limit = limiter)]
    async fn login(api: &Api, limiter: &Limiter) -> Result {
        for step in ["/auth/challenge", "/auth/ksef-token", "/auth/token/redeem"] {
            api.request(Method::POST, step).send_ksef().await?;
        }
        Ok(())
    }
    // Above KSeF's 60 a second, so that the test takes three seconds.
    let (api, limiters) = (Api::start().await, KsefLimiters::new().context("a"));
    api.ksef.set_limits("anonymous", [200, -1, -1]);
    api.ksef.random_faults(0, 1.0, vec![Fault::reply(200, &json!({}))]);
    limiters.update(&RateLimits::default().with(Group::Anonymous, Quota::new().per_second(200)));
    let limiter = limiters.group(Group::Anonymous);
    assert!(join_all((0..200).map(|_| login(&api, &limiter))).await.iter().all(Result::is_ok));
    assert_eq!(api.seen("/"), 600);
}

#[tokio::test]
async fn a_ksef_limiter_is_needed_by_the_routes_that_it_counts() {
    let (api, limiters) = (Api::start().await, KsefLimiters::new().context("a"));
    let hourly = Quota::new().per_hour(10);
    limiters.update(
        &RateLimits::default()
            .with(Group::InvoiceDownload, hourly.clone())
            .with(Group::Other, hourly),
    );
    let flow = || async {
        api.ksef.script("-c", [Fault::Json(503)]);
        api.read().await?;
        api.download("a").await?;
        api.page(0).await?;
        retried(async || api.download("b").await).await?;
        api.download("c").await?;
        api.read().await
    };
    let cases = [
        (limiters.group(Group::InvoiceDownload), 4),
        (limiters.route("GET", "/rate-limits"), 2),
        (limiters.group(Group::Other), 2),
        (limiters.route("GET", "/tokens"), 1),
    ];
    for (limiter, taken) in cases {
        with_http_retry(flow, quick()).limit(&limiter).await.unwrap();
        assert_eq!(10 - free_slots(&limiter), taken);
    }
}

#[tokio::test]
async fn any_other_limiter_is_needed_by_the_host_of_the_first_request() {
    let (api, other, limiter) =
        (Api::start().await, Api::start().await, Limiter::new(Quota::new().per_hour(10)));
    other.ksef.script("/", [Fault::TooManyRequests(0)]);
    let flow = || async { api.read().await.and(other.read().await).and(api.download("a").await) };
    with_http_retry(flow, quick()).limit(&limiter).await.unwrap();
    assert_eq!(free_slots(&limiter), 8);
}

#[tokio::test]
async fn a_429_blocks_the_limiter_even_if_the_body_swallows_it() {
    let (api, limiter) = (Api::start().await, Limiter::new(Quota::new().per_hour(10)));
    api.ksef.script("/", [Fault::TooManyRequests(600)]);
    let careless = || async { Result::<_>::Ok(api.read().await.ok()) };
    with_http_retry(careless, once()).limit(&limiter).await.unwrap();
    assert_eq!(free_slots(&limiter), 0);
}

#[tokio::test(start_paused = true)]
async fn nesting_on_one_limiter_never_stalls() {
    #[ksef_retry(limit = limiter)]
    async fn inner(limiter: &Limiter) -> Result {
        sleep(ms(10)).await;
        Ok(())
    }
    #[ksef_retry(limit = limiter)]
    async fn outer(limiter: &Limiter, inner_calls: u64) -> Result {
        for _ in 0..inner_calls {
            inner(limiter).await?;
        }
        Ok(())
    }
    for inner_calls in [1, 2] {
        let (limiter, start) = (Limiter::new(Quota::new().per_second(10)), Instant::now());
        assert!(
            join_all((0..100).map(|_| outer(&limiter, inner_calls)))
                .await
                .iter()
                .all(Result::is_ok)
        );
        assert_eq!(start.elapsed().as_secs(), 10 * inner_calls - 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slot_that_has_lapsed_or_been_blocked_is_not_handed_on() {
    for (delay, block, expected) in [(59, 0, 59), (70, 0, 120), (0, 30, 30)] {
        let (limiter, start) = (Limiter::new(Quota::new().per_minute(1)), Instant::now());
        let late = || async {
            sleep(secs(delay)).await;
            limiter.block_for(secs(block));
            with_http_retry(|| async { Result::<()>::Ok(()) }, once()).limit(&limiter).await
        };
        with_http_retry(late, once()).limit(&limiter).await.unwrap();
        assert_eq!(start.elapsed(), secs(expected));
    }
}
