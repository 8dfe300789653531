//! Functions that send several requests: what has worked is not sent again.

use std::cell::Cell;

use futures_util::future::join_all;
use ksef_stand_in::{Fault, REFRESH_TOKEN};
use reqwest::Method;
use retry_runtime::{
    Breaker, BreakerState, Coalescer, Failure, PollPolicy, Progress, SendKsef, ksef_retry,
    poll_until, with_http_retry,
};
use serde_json::{Value, json};

use crate::Result;
use crate::api::{Api, outcome, retried};
use crate::support::{Flaky, once, quick, status};

#[ksef_retry(base_delay_ms = 1, attempt_timeout_ms = 400)]
async fn by_cursor(api: &Api, cursor: &mut usize) -> Result<Vec<Value>> {
    let mut invoices = Vec::new();
    loop {
        let (page, has_more) = api.page(*cursor).await?;
        invoices.extend(page);
        *cursor += 1;
        if !has_more {
            return Ok(invoices);
        }
    }
}

#[ksef_retry(base_delay_ms = 1, attempt_timeout_ms = 400)]
async fn into_list(api: &Api, invoices: &mut Vec<Value>) -> Result {
    for number in 0..3 {
        invoices.extend(api.page(number).await?.0);
    }
    Ok(())
}

#[tokio::test]
async fn a_paging_loop_goes_on_from_the_page_that_failed() {
    let faults = [
        Fault::Json(503),
        Fault::TooManyRequests(0),
        Fault::Reset,
        Fault::CutOff(200),
        Fault::Hang,
    ];
    let cases = faults.iter().flat_map(|fault| (0..3).map(move |page| (fault, page)));
    join_all(cases.map(async |(fault, page)| {
        let (api, failing) = (Api::start().await, format!("pageOffset={page}"));
        api.ksef.script(&failing, [Some(fault.clone()), None, Some(fault.clone())]);
        let mut listed = Vec::new();
        let paged = by_cursor(&api, &mut 0).await.unwrap();
        into_list(&api, &mut listed).await.unwrap();
        assert_eq!(
            (paged.len(), &paged, api.seen("/")),
            (30, &listed, 8),
            "{fault:?} on page {page}"
        );

        let sent = api.ksef.seen(&failing);
        assert_eq!((&sent[0].headers, &sent[0].body), (&sent[1].headers, &sent[1].body));
    }))
    .await;
}

#[tokio::test]
async fn a_request_that_gives_up_does_not_start_the_body_over() {
    let api = Api::start().await;
    api.ksef.script("/ksef/", vec![Fault::Json(503); 99]);
    let flow = || async { api.read().await.and(api.download("a").await) };
    assert_eq!(outcome(retried(flow)).await, (3, true));
    assert_eq!(outcome(with_http_retry(flow, quick())).await, (3, true));
    // Not even if the error is replaced by one that knows nothing of it.
    retried(async || flow().await.map_err(|_| status(503))).await.unwrap_err();
    retried(async || retried(flow).await.map_err(|_| status(503))).await.unwrap_err();
    assert_eq!((api.seen("/rate-limits"), api.seen("/ksef/")), (4, 12));

    with_http_retry(|| retried(flow), quick()).await.unwrap_err();
    assert_eq!((api.seen("/rate-limits"), api.seen("/ksef/")), (4 + 3, 12 + 9), "an outer loop");
}

#[tokio::test]
async fn a_request_beside_a_running_one_is_retried_alone() {
    let api = Api::start().await;
    api.ksef.script("-a", [Fault::Json(503)]);
    api.ksef.script("-b", [Fault::Reset, Fault::Reset]);
    let both = async || tokio::try_join!(api.download("a"), api.download("b"), api.download("c"));
    retried(both).await.unwrap();
    assert_eq!(["-a", "-b", "-c"].map(|name| api.seen(name)), [2, 3, 1]);
}

#[tokio::test]
async fn an_outer_call_retries_in_place_what_an_inner_one_would_not() {
    #[ksef_retry(base_delay_ms = 1, retry_codes = [21165])]
    async fn outer(api: &Api) -> Result {
        api.read().await?;
        with_http_retry(|| api.download("a"), once()).await?;
        retried(async || api.download("b").await).await
    }
    let api = Api::start().await;
    api.ksef.script("-a", [Fault::Json(503)]);
    api.ksef.script("-b", [Fault::exception(400, 21165, "Not yet")]);
    outer(&api).await.unwrap();
    assert_eq!(["/rate-limits", "-a", "-b"].map(|name| api.seen(name)), [1, 2, 2]);
}

#[tokio::test]
async fn a_batch_goes_on_after_it_is_opened() {
    async fn flow(api: &Api) -> Result {
        let parts = json!({"batchFile": {"fileParts": [{}, {}]}});
        let open = api.http.post(format!("{}/sessions/batch", api.ksef.url())).json(&parts);
        let batch: Value = open.send_ksef().await?.json()?;
        for part in batch["partUploadRequests"].as_array().unwrap() {
            let put = reqwest::Client::new().put(part["url"].as_str().unwrap());
            put.header("x-ms-blob-type", "BlockBlob").body("part").send_ksef().await?;
        }
        let close = format!("/sessions/batch/{}/close", batch["referenceNumber"].as_str().unwrap());
        match api.request(Method::POST, &close).send_ksef().await {
            Err(error) if error.detail_code() == Some("21180") => Ok(()),
            closed => closed.map(drop),
        }
    }
    for vouches in [false, true] {
        let api = Api::start().await;
        api.ksef.script("/blobs/", [None, Some(Fault::storage(503, "ServerBusy", "Busy."))]);
        api.ksef.script("/close", [Fault::Reset.after()]);
        let call = with_http_retry(|| flow(&api), quick());
        if vouches { call.idempotent(true).await } else { call.await }.unwrap();
        assert_eq!((api.ksef.submitted_batches(), api.seen("/blobs/"), api.seen("/")), (1, 3, 6));
    }
}

#[tokio::test]
async fn only_a_plain_blob_upload_is_safe_to_repeat() {
    let api = Api::start().await;
    api.ksef.random_faults(0, 1.0, vec![Fault::Json(500)]);
    let cases = [
        ("?sig=comp", "BlockBlob", "x-other", 3),
        ("?sig=1&comp=block", "BlockBlob", "x-other", 1),
        ("", "AppendBlob", "x-other", 1),
        ("", "BlockBlob", "if-none-match", 1),
    ];
    for (query, kind, header, attempts) in cases {
        let put = || api.request(Method::PUT, &format!("/blob{query}")).header(header, "*");
        let call = retried(async || put().header("x-ms-blob-type", kind).send_ksef().await);
        assert_eq!(outcome(call).await, (attempts, true), "{query} {kind} {header}");
    }
}

#[tokio::test]
async fn the_write_guard_applies_to_each_request() {
    let api = Api::start().await;
    api.ksef.script("/sessions", [Fault::TooManyRequests(0), Fault::Json(500)]);
    assert_eq!(outcome(retried(async || api.read().await.and(api.write().await))).await, (2, true));
    assert_eq!((api.seen("/rate-limits"), api.writes()), (1, 2));

    // Under `idempotent = false` even a GET is a write.
    api.ksef.script("/ksef/", [Fault::TooManyRequests(0), Fault::Json(500)]);
    let reads = || async { api.read().await.and(api.download("a").await) };
    assert_eq!(outcome(with_http_retry(reads, quick()).idempotent(false)).await, (2, true));
    assert_eq!((api.seen("/rate-limits"), api.seen("/ksef/")), (2, 2));
}

#[tokio::test]
async fn a_body_that_cannot_be_copied_is_sent_once() {
    let api = Api::start().await;
    let streamed = async || {
        let request =
            api.request(Method::POST, "/tokens").body(reqwest::Body::wrap("{}".to_owned()));
        request.send_ksef().await.map(drop)
    };
    api.ksef.script("/tokens", vec![Fault::TooManyRequests(0); 9]);
    retried(async || api.read().await.and(streamed().await)).await.unwrap_err();
    assert_eq!((api.seen("/rate-limits"), api.seen("/tokens")), (1, 1));
}

#[tokio::test]
async fn a_broken_login_starts_over() {
    let api = Api::start().await;
    let steps = ["/auth/challenge", "/auth/ksef-token", "/auth/token/redeem"];
    let login = async || {
        for step in steps {
            api.request(Method::POST, step).send_ksef().await?;
        }
        Ok(())
    };
    let ok = || Fault::reply(200, &json!({}));
    api.ksef.script(steps[1], [Fault::Json(503)]);
    api.ksef.script(steps[2], [Fault::Reset, ok(), Fault::Reset]);
    api.ksef.script("/auth/", vec![ok(); 99]);
    retried(login).await.unwrap();
    assert_eq!(steps.map(|step| api.seen(step)), [3, 3, 2]);

    retried(async || api.read().await.and(login().await)).await.unwrap();
    assert_eq!(steps.map(|step| api.seen(step)), [5, 5, 4], "even after other work");

    // Any other step of a login is retried in place once the attempt has made progress.
    api.ksef.heal();
    api.ksef.script("/refresh", [Fault::Json(503)]);
    let refresh = || api.request(Method::POST, "/auth/token/refresh").bearer_auth(REFRESH_TOKEN);
    retried(async || api.download("a").await.and(refresh().send_ksef().await)).await.unwrap();
    assert_eq!((api.seen("/ksef/"), api.seen("/refresh")), (1, 2));
}

#[tokio::test]
async fn a_function_is_not_run_again_after_two_requests_unless_it_carries_over() {
    #[ksef_retry(base_delay_ms = 1)]
    async fn then_flaky(api: &Api, reads: usize, runs: &mut u32) -> Result {
        *runs += 1;
        for _ in 0..reads {
            retried(async || api.read().await).await?;
        }
        Err(status(503))
    }
    #[ksef_retry(base_delay_ms = 1, carry_over = [runs])]
    async fn carried_over(api: &Api, runs: &mut u32) -> Result {
        *runs += 1;
        api.read().await.and(api.read().await).and(Err(status(503)))
    }
    let api = Api::start().await;
    for (reads, expected) in [(1, 3), (2, 1)] {
        let mut runs = 0;
        then_flaky(&api, reads, &mut runs).await.unwrap_err();
        assert_eq!(runs, expected);
    }
    let mut runs = 0;
    carried_over(&api, &mut runs).await.unwrap_err();
    assert_eq!(runs, 3);

    let flaky = Flaky::failing(1);
    retried(async || api.read().await.and(api.read().await).and(flaky.hit())).await.unwrap_err();
}

#[tokio::test]
async fn each_check_of_a_polling_loop_begins_afresh() {
    let (api, checks) = (Api::start().await, Cell::new(0));
    api.ksef.script("/ksef/", vec![Fault::Json(503); 5]);
    let policy = PollPolicy::builder().interval_ms(1).build().unwrap();
    let check = || async {
        checks.set(checks.get() + 1);
        api.download("a").await.map(Progress::Done)
    };
    retried(async || api.write().await.and(poll_until(policy, check).await)).await.unwrap();
    assert_eq!((checks.get(), api.seen("/ksef/"), api.writes()), (6, 6, 1));
}

#[tokio::test]
async fn hooks_see_only_the_failures_that_reach_the_function() {
    let (api, mut retries) = (Api::start().await, 0);
    api.ksef.script("/ksef/", [Fault::Json(503)]);
    with_http_retry(|| async { api.read().await.and(api.download("a").await) }, quick())
        .classify(|_| Failure::permanent())
        .on_retry(|_, _| retries += 1)
        .await
        .unwrap();
    assert_eq!((retries, api.seen("/ksef/")), (0, 2));
}

#[tokio::test]
async fn a_breaker_counts_retries_in_place_and_ends_them() {
    let (api, breaker) = (Api::start().await, Breaker::new().failure_threshold(2));
    let downloads = || async {
        api.read().await?;
        for name in ["a", "b", "c"] {
            api.download(name).await?;
        }
        Result::<()>::Ok(())
    };
    api.ksef.script("/ksef/", [Some(Fault::Json(503)), None].into_iter().cycle().take(6));
    with_http_retry(downloads, quick()).breaker(&breaker).await.expect("no two failures in a row");

    api.ksef.script("/ksef/", vec![Fault::Json(503); 9]);
    let error = with_http_retry(downloads, quick()).breaker(&breaker).await.unwrap_err();
    assert_eq!(
        (error.status_code(), api.seen("/ksef/"), breaker.state()),
        (Some(503), 8, BreakerState::Open)
    );
}

#[tokio::test]
async fn a_shared_failure_does_not_start_a_waiter_over_that_has_made_progress() {
    let (api, coalescer) = (Api::start().await, Coalescer::<(), ()>::new());
    api.ksef.script("/ksef/", [Fault::Json(503)]);
    let has_read = tokio::sync::Notify::new();
    let work = || async {
        has_read.notified().await;
        api.download("a").await
    };
    let waiter = retried(async || {
        api.read().await?;
        has_read.notify_one();
        coalescer.run((), work).await
    });
    let (_, result) = tokio::join!(biased; coalescer.run((), work), waiter);
    assert_eq!((result.unwrap_err().status_code(), api.seen("/rate-limits")), (Some(503), 1));
}
