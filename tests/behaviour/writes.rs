use std::future::pending;

use ksef_stand_in::Fault;
use reqwest::Method;
use retry_runtime::{
    Classify, Failure, KsefApiError, RetryPolicy, SendKsef, ksef_retry, with_http_retry,
};
use serde_json::json;
use tokio::time::timeout;

use crate::Result;
use crate::api::{Api, outcome, retried, vouched};
use crate::support::{ClosedPort, Flaky, ms, once, quick, rows, status, too_many};

#[ksef_retry(base_delay_ms = 1, idempotent = false)]
async fn declared_write(flaky: &Flaky) -> Result {
    flaky.call().await
}

#[tokio::test]
async fn every_route_is_repeated_or_not_as_the_table_says() {
    let api = Api::start().await;
    api.ksef.random_faults(0, 1.0, vec![Fault::Json(500)]);
    let table = rows(include_str!("../data/endpoints.tsv"))
        .map(|row| (row[0], row[1].replace(['{', '}'], ""), row[6]));
    let others = [
        ("POST", "/unknown", "write"),
        ("PUT", "/invoices/query/metadata", "write"),
        ("POST", "/xinvoices/query/metadata", "write"),
        ("POST", "/sessions/online//close", "write"),
        ("POST", "/tokens?next=/auth/challenge", "write"),
        ("POST", "/sessions/online/collective-identifiers/invoices", "write"),
        ("POST", "/Invoices/Query/Metadata/?pageSize=10", "safe"),
        ("POST", "/proxy/invoices/query/metadata", "write"),
        ("HEAD", "/unknown", "safe"),
        ("OPTIONS", "/tokens", "safe"),
    ];
    for (method, path, repeat) in
        table.chain(others.map(|(method, path, repeat)| (method, path.to_owned(), repeat)))
    {
        let call = retried(async || api.request(method.parse().unwrap(), &path).send_ksef().await);
        assert_eq!(
            outcome(call).await,
            (if repeat == "safe" { 3 } else { 1 }, true),
            "{method} {path}"
        );
    }
}

#[tokio::test]
async fn a_refused_or_unsent_write_is_retried() {
    let (api, closed) = (Api::start().await, ClosedPort::new());
    api.ksef.script("/", [Fault::TooManyRequests(0), Fault::CutOff(429), Fault::Json(400)]);
    assert_eq!(outcome(retried(async || api.write().await)).await, (3, false));
    let bodies: [fn() -> reqwest::Body; 2] =
        [|| "".into(), || reqwest::Body::wrap("{}".to_owned())];
    for body in bodies {
        api.ksef.script("/", vec![Fault::TooManyRequests(0); 3]);
        let request =
            || api.request(Method::DELETE, "/tokens/1").header("content-type", "text/plain");
        assert_eq!(
            outcome(retried(async || request().body(body()).send_ksef().await)).await,
            (3, false)
        );
    }
    for body in ["", "{}"] {
        assert_eq!(
            outcome(retried(async || api.http.post(closed.url()).body(body).send_ksef().await))
                .await,
            (3, false)
        );
    }
}

#[tokio::test]
async fn whatever_fails_after_a_write_the_attempt_is_not_repeated() {
    let api = Api::start().await;
    api.ksef.script("/rate-limits", vec![Fault::TooManyRequests(0); 3]);
    assert_eq!(outcome(retried(async || api.write().await.and(api.read().await))).await, (3, true));

    let impatient =
        RetryPolicy::builder().base_delay_ms(1).attempt_timeout_ms(200).build().unwrap();
    let hanging = || async { api.write().await.and(pending::<Result>().await) };
    assert_eq!(outcome(with_http_retry(hanging, impatient)).await, (1, true));

    // The error is replaced, and the new one knows nothing of the write.
    api.ksef.script("/sessions", [Fault::Json(500)]);
    assert_eq!(
        outcome(retried(async || api.write().await.map_err(|_| too_many(0)))).await,
        (1, true)
    );
    assert_eq!(api.writes(), 3);
}

#[tokio::test]
async fn a_write_passes_to_outer_calls_even_from_a_dropped_one() {
    let api = Api::start().await;
    let after_success = retried(async || {
        retried(async || api.write().await).await.and(Result::<()>::Err(too_many(0)))
    });
    assert_eq!(outcome(after_success).await, (1, true));

    api.ksef.script("/", [Fault::Hang]);
    let dropping = || async {
        timeout(ms(200), retried(async || api.write().await))
            .await
            .unwrap_or_else(|_| Err(too_many(0)))
    };
    assert_eq!(outcome(with_http_retry(dropping, quick())).await, (1, true));
    assert_eq!(api.writes(), 2);
}

#[tokio::test]
async fn a_write_does_not_affect_a_call_that_shares_its_task() {
    let api = Api::start().await;
    api.ksef.script("/sessions", [Fault::Json(500)]);
    api.ksef.script("/rate-limits", vec![Fault::TooManyRequests(0); 3]);
    let outcomes = tokio::join!(
        outcome(retried(async || api.write().await)),
        outcome(retried(async || api.read().await))
    );
    assert_eq!(outcomes, ((1, true), (3, false)));
}

#[tokio::test]
async fn the_error_of_a_spawned_write_is_not_retried_either() {
    let api = Api::start().await;
    api.ksef.script("/", [Fault::Json(500)]);
    let spawning = retried(async || {
        tokio::spawn(api.request(Method::POST, "/tokens").send_ksef()).await.unwrap()
    });
    assert_eq!(outcome(spawning).await, (1, true));
}

#[tokio::test]
async fn a_redirected_write_counts_as_accepted() {
    let (api, closed) = (Api::start().await, ClosedPort::new());
    let dead = closed.url();
    let reachable = [301, 302, 303, 307, 308].map(|status| (status, "/v2/elsewhere", "{}"));
    let hidden = [
        (303, "/v2/sessions/online", "{}"),
        (303, "/v2/sessions/online", ""),
        (302, "/v2/sessions/online", ""),
        (302, &*dead, "{}"),
        (303, &*dead, ""),
        (307, &*dead, ""),
        (303, "ftp://127.0.0.1/", "{}"),
    ];
    for (status, target, body) in reachable.into_iter().chain(hidden) {
        api.ksef.heal();
        api.ksef.script("/", [Fault::redirect(status, target), Fault::TooManyRequests(0)]);
        let write = retried(async || {
            api.request(Method::POST, "/sessions/online").body(body).send_ksef().await
        });
        assert_eq!(outcome(write).await, (1, true), "{status} to {target}");
    }

    for target in [&*dead, "/v2/tokens"] {
        api.ksef.heal();
        api.ksef.script("/", [Fault::redirect(303, target), Fault::TooManyRequests(0)]);
        let request = || api.request(Method::POST, "/tokens").header("content-type", "text/plain");
        let streamed =
            async || request().body(reqwest::Body::wrap("{}".to_owned())).send_ksef().await;
        assert_eq!(outcome(retried(streamed)).await, (1, true), "a stream to {target}");
    }
}

#[tokio::test]
async fn plain_send_counts_a_ksef_write_route_as_a_write() {
    #[ksef_retry(base_delay_ms = 1)]
    async fn send<E: Classify>(
        api: &Api,
        path: &str,
        convert: fn(reqwest::Error) -> E,
    ) -> Result<(), E> {
        let sent = api.request(Method::POST, path).send().await;
        sent.and_then(reqwest::Response::error_for_status).map(drop).map_err(convert)
    }
    for fault in [Fault::Json(500), Fault::Reset] {
        let api = Api::start().await;
        api.ksef.random_faults(0, 1.0, vec![fault]);
        for (path, attempts) in [("/sessions/online", 1), ("/invoices/query/metadata", 3)] {
            send(&api, path, |error| error).await.unwrap_err();
            send(&api, path, anyhow::Error::from).await.unwrap_err();
            send(&api, path, KsefApiError::from).await.unwrap_err();
            send(&api, path, KsefApiError::network).await.unwrap_err();
            assert_eq!(api.ksef.seen(path).len(), 4 * attempts);
        }
    }
}

#[tokio::test]
async fn classify_cannot_make_a_write_repeat() {
    let api = Api::start().await;
    api.ksef.script("/", [Fault::Json(500)]);
    let call =
        with_http_retry(|| api.write(), quick()).classify(|_| Failure::transient().not_sent());
    assert_eq!(outcome(call).await, (1, true));
}

#[tokio::test]
async fn idempotent_true_vouches_to_outer_calls_too() {
    let api = Api::start().await;
    api.ksef.script("/", vec![Fault::Json(500); 9]);
    assert_eq!(outcome(vouched(async || api.write().await)).await, (3, true));
    let inner = || with_http_retry(|| api.write(), once()).idempotent(true);
    assert_eq!(outcome(with_http_retry(inner, quick())).await, (3, true));
    assert_eq!(
        outcome(vouched(async || retried(async || api.write().await).await)).await,
        (3, true)
    );

    let then_refused =
        async || vouched(async || api.write().await).await.and(Result::<()>::Err(too_many(0)));
    assert_eq!(outcome(retried(then_refused)).await, (3, true));
    // It vouches for its own writes only.
    assert_eq!(
        outcome(retried(async || api.write().await.and(then_refused().await))).await,
        (1, true)
    );

    api.ksef.script("/", vec![Fault::TooManyRequests(0); 3]);
    assert_eq!(outcome(vouched(async || api.write().await)).await, (3, false));
}

#[tokio::test(start_paused = true)]
async fn idempotent_false_retries_only_what_had_no_effect() {
    let unsent = || KsefApiError::from(std::io::Error::from(std::io::ErrorKind::ConnectionRefused));
    let script = || Flaky::with([too_many(1), unsent(), status(400)]);
    assert_eq!(outcome(declared_write(&script())).await, (3, false));
    assert_eq!(outcome(declared_write(&Flaky::with([too_many(1), status(503)]))).await, (2, true));
    let (refusing, failing) = (script(), Flaky::failing(1));
    assert_eq!(
        outcome(with_http_retry(|| refusing.call(), quick()).idempotent(false)).await,
        (3, false)
    );
    assert_eq!(
        outcome(with_http_retry(|| failing.call(), quick()).idempotent(false)).await,
        (1, true)
    );

    let then_refused = |flaky: Flaky| {
        retried(async move || {
            _ = declared_write(&flaky).await;
            Result::<()>::Err(too_many(0))
        })
    };
    assert_eq!(outcome(then_refused(Flaky::failing(0))).await, (1, true));
    assert_eq!(outcome(then_refused(Flaky::with(vec![status(400); 3]))).await, (3, false));
}

#[tokio::test]
async fn maybe_processed_remembers_every_attempt() {
    let api = Api::start().await;
    api.ksef.script("/", [Fault::Json(500), Fault::Json(400)]);
    assert_eq!(outcome(retried(async || api.read().await)).await, (2, true));
    assert_eq!(
        outcome(retried(async || api.read().await.and(Result::<()>::Err(status(400))))).await,
        (1, false)
    );

    // Even where the library saw no request, and the inner call recovered.
    let flaky = Flaky::failing(1);
    let outer =
        retried(async || retried(async || flaky.hit()).await.and(Result::<()>::Err(status(400))));
    assert_eq!(outcome(outer).await, (1, true));

    api.ksef.script("/", [Fault::reply(201, &json!("not a number"))]);
    let response = api.request(Method::POST, "/tokens").send_ksef().await.unwrap();
    assert!(response.json::<u8>().unwrap_err().maybe_processed());
}

#[tokio::test]
async fn classify_cannot_make_a_plain_write_repeat_either() {
    let api = Api::start().await;
    api.ksef.script("/", [Fault::Json(500)]);
    let send = || async {
        anyhow::Ok(api.request(Method::POST, "/sessions/online").send().await?.error_for_status()?)
    };
    with_http_retry(send, quick()).classify(|_| Failure::transient()).await.unwrap_err();
    assert_eq!(api.writes(), 1);
}

#[tokio::test]
async fn a_request_of_unknown_fate_counts_even_if_its_error_is_dropped() {
    let api = Api::start().await;
    for (fault, maybe_processed) in [(Fault::Json(500), true), (Fault::Html(200), false)] {
        api.ksef.script("/", [fault]);
        let call = retried(async || api.read().await.map_err(|_| status(400)));
        assert_eq!(outcome(call).await, (1, maybe_processed));
    }
}

#[tokio::test]
async fn a_writes_body_arrives_whole_as_bytes_or_as_a_stream() {
    let api = Api::start().await;
    let opened = api.request(Method::POST, "/sessions/online").send_ksef().await.unwrap();
    let opened: serde_json::Value = opened.json().unwrap();
    let path = format!("/sessions/online/{}/invoices", opened["referenceNumber"].as_str().unwrap());
    let invoice = || json!({"invoiceHash": "hash"}).to_string();
    for body in [invoice().into(), reqwest::Body::wrap(invoice())] {
        let request = api.request(Method::POST, &path).header("content-type", "application/json");
        request.body(body).send_ksef().await.unwrap();
    }
    assert_eq!(api.ksef.times_received("hash"), 2);
}
