//! A write belongs to every attempt that polls it, shares it or gets its error.

use std::cell::RefCell;

use futures_util::{FutureExt, poll};
use ksef_stand_in::Fault;
use reqwest::Method;
use retry_runtime::{
    Classify, Coalescer, Failure, KsefApiError, SendKsef, ksef_retry, with_http_retry,
};

use crate::Result;
use crate::api::{Api, outcome, retried};
use crate::support::{once, quick, status, too_many};

#[tokio::test]
async fn the_refusal_of_an_earlier_write_does_not_cancel_out_a_later_one() {
    let api = Api::start().await;
    api.ksef.script("/tokens", [Fault::TooManyRequests(0)]);
    let mut earlier = api.request(Method::POST, "/tokens").send_ksef().boxed();
    assert!(poll!(&mut earlier).is_pending());
    let earlier = RefCell::new(Some(earlier));
    let body = async || {
        api.write().await?;
        if let Some(earlier) = earlier.take() {
            drop(earlier.await);
        }
        Result::<()>::Err(too_many(0))
    };
    assert_eq!((outcome(retried(body)).await, api.writes()), ((1, true), 1));
}

#[tokio::test]
async fn an_attempt_that_polls_an_earlier_write_holds_it() {
    let api = Api::start().await;
    let mut earlier = api.write().boxed();
    assert!(poll!(&mut earlier).is_pending());
    let earlier = RefCell::new(Some(earlier));
    let body = async || {
        let write = earlier.take().expect("there is no second attempt");
        write.await.and(Result::<()>::Err(too_many(0)))
    };
    assert_eq!(outcome(retried(body)).await, (1, true));
}

#[tokio::test]
async fn every_caller_of_a_coalesced_write_holds_it() {
    let (api, coalescer) = (Api::start().await, Coalescer::<(), ()>::new());
    let caller = || {
        outcome(retried(async || {
            coalescer.run((), || api.write()).await.and(Result::<()>::Err(too_many(0)))
        }))
    };
    assert_eq!((tokio::join!(caller(), caller()), api.writes()), (((1, true), (1, true)), 1));
}

#[tokio::test]
async fn a_spawned_write_is_found_inside_an_error_with_a_hand_written_classify() {
    #[derive(Debug, thiserror::Error)]
    #[error("the job failed")]
    struct JobError(#[from] KsefApiError);
    impl Classify for JobError {
        fn classify(&self) -> Failure {
            Failure::transient()
        }
    }
    let api = &Api::start().await;
    api.ksef.random_faults(0, 1.0, vec![Fault::Json(500)]);
    let job = |method| async move {
        Ok::<_, JobError>(tokio::spawn(api.request(method, "/tokens").send_ksef()).await.unwrap()?)
    };
    let error = with_http_retry(|| job(Method::POST), quick()).await.unwrap_err().0;
    assert_eq!((error.status_code(), error.maybe_processed(), api.seen("/")), (Some(500), true, 1));

    with_http_retry(|| job(Method::POST), quick())
        .classify(|_| Failure::transient())
        .await
        .unwrap_err();
    let inner = || with_http_retry(|| job(Method::POST), once());
    with_http_retry(inner, quick()).await.unwrap_err();
    assert_eq!(api.seen("/"), 3);

    with_http_retry(|| job(Method::GET), quick()).await.unwrap_err();
    with_http_retry(|| job(Method::POST), quick()).idempotent(true).await.unwrap_err();
    assert_eq!(api.seen("/"), 3 + 3 + 3);
}

#[tokio::test]
async fn a_write_through_an_unknown_client_is_known_by_the_url_in_its_error() {
    /// Like the errors of other versions of reqwest, and of reqwest-middleware.
    #[derive(Debug, thiserror::Error)]
    #[error("error sending request for url ({0})")]
    struct Foreign(String, #[source] std::io::Error);

    #[ksef_retry(base_delay_ms = 1)]
    async fn attempts<E: Classify>(count: &mut u32, make: impl Fn() -> E) -> Result<(), E> {
        *count += 1;
        Err(make())
    }
    use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};
    let cases = [
        ("/sessions/online/1/invoices?a=b", ConnectionReset, 1),
        ("/sessions/online/1/invoices", ConnectionRefused, 3),
        ("/invoices/query/metadata", ConnectionReset, 3),
    ];
    for (path, kind, expected) in cases {
        let error = || Foreign(format!("https://api.ksef.mf.gov.pl/v2{path}"), kind.into());
        let mut counts = [0; 3];
        _ = attempts(&mut counts[0], || anyhow::Error::from(error()).context("while sending"))
            .await;
        _ = attempts(&mut counts[1], || Box::<dyn std::error::Error>::from(error())).await;
        _ = attempts(&mut counts[2], || KsefApiError::network(error())).await;
        assert_eq!(counts, [expected; 3], "{path} {kind}");
    }
}

#[tokio::test]
async fn ksefs_safe_posts_are_writes_on_any_other_host() {
    let api = Api::start().await;
    api.ksef.random_faults(0, 1.0, vec![Fault::Html(502)]);
    // As a proxy, the stand-in gets the requests for every host.
    let proxy = reqwest::Proxy::all(api.ksef.url().trim_end_matches("/v2")).unwrap();
    let http = reqwest::Client::builder().proxy(proxy).build().unwrap();
    let bases = [
        ("api-test.ksef.mf.gov.pl/v2", 3),
        ("KSEF.mf.gov.pl./api/v2", 3),
        ("localhost/v2", 3),
        ("[::1]/proxy/v2", 3),
        ("shop.example/api", 1),
        ("shop.example/v2", 1),
        ("notksef.mf.gov.pl/v2", 1),
        ("ksef.mf.gov.pl.example/v2", 1),
        ("localhost/api", 1),
        ("localhost/v2/api", 1),
    ];
    for (base, attempts) in bases {
        let call = retried(async || {
            http.post(format!("http://{base}/auth/token/refresh")).send_ksef().await
        });
        assert_eq!(outcome(call).await.0, attempts, "{base}");
    }
    assert_eq!(api.seen("/refresh"), 18);
}

#[tokio::test]
async fn a_gateways_timeout_may_follow_an_applied_write() {
    let api = Api::start().await;
    for code in [408, 499] {
        api.ksef.script("/", [Fault::Html(code).after()]);
        assert_eq!(
            outcome(retried(async || api.write().await.map_err(|_| too_many(0)))).await,
            (1, true)
        );
        assert!(status(code).maybe_processed() && !status(code).classify().is_transient());
    }
}
