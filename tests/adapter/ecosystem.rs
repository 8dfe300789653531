//! The habits of reqwest-middleware and tower.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Extensions;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use ksef_stand_in::Fault;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Next};
use retry_runtime::{Adapter, Classify, KsefApiError, ksef_retry};
use tower::{Layer, ServiceExt, service_fn};

use crate::Result;
use crate::clients::{Setup, Via};
use crate::support::quick;

fn with_middleware(adapter: &Adapter) -> ClientBuilder {
    ClientBuilder::new(reqwest::Client::new()).with(adapter.clone())
}

#[tokio::test]
async fn the_last_response_keeps_its_status_headers_url_and_body() {
    let setup = Setup::start(Via::Middleware).await;
    let client = with_middleware(&setup.client.adapter).build();
    // The second is too long to be decoded, and the third is too long to be read ahead.
    for (status, length) in [(503, 10), (503, 3 << 20), (200, 17 << 20)] {
        setup.ksef.heal();
        let reply = Fault::Reply(status, vec![("x-own".into(), "1".into())], vec![b'x'; length]);
        setup.ksef.script("/moved", vec![Fault::redirect(302, "/v2/here"); 3]);
        setup.ksef.script("/here", vec![reply; 3]);
        let response = client.get(setup.url("/moved")).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.url().path()), (status, "/v2/here"));
        assert_eq!(
            (&response.headers()["x-own"], response.content_length()),
            (&"1".parse().unwrap(), Some(length as u64))
        );
        assert!(response.remote_addr().is_some());
        assert_eq!(response.bytes().await.unwrap().len(), length);
    }
}

#[tokio::test]
async fn later_middleware_runs_for_each_attempt_and_its_error_comes_back() {
    #[derive(Clone, Default)]
    struct Runs(Arc<AtomicU32>);
    fn later<'a>(
        request: reqwest::Request,
        extensions: &'a mut Extensions,
        next: Next<'a>,
    ) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
        if extensions.get::<Runs>().unwrap().0.fetch_add(1, Ordering::Relaxed) == 2 {
            return Box::pin(async { Err(anyhow::anyhow!("its own").into()) });
        }
        next.run(request, extensions)
    }
    let (setup, runs) = (Setup::start(Via::Middleware).await, Runs::default());
    setup.ksef.script("/", [Fault::Json(503), Fault::Reset]);
    let client = with_middleware(&setup.client.adapter).with(later).build();
    let error = client.get(setup.url("/")).with_extension(runs.clone()).send().await.unwrap_err();
    assert_eq!(
        (error.to_string(), error.classify().is_transient(), setup.seen("/")),
        ("its own".into(), false, 2)
    );
}

#[tokio::test]
async fn plain_sends_of_an_invoice_in_anyhow_go_once() {
    #[ksef_retry(base_delay_ms = 1)]
    async fn send(url: &str, middleware: Option<&ClientWithMiddleware>) -> anyhow::Result<()> {
        match middleware {
            Some(client) => drop(client.post(url).send().await?),
            None => drop(reqwest_012::Client::new().post(url).send().await?),
        }
        Ok(())
    }
    let (setup, bare) =
        (Setup::start(Via::Middleware).await, ClientBuilder::new(reqwest::Client::new()).build());
    setup.ksef.random_faults(0, 1.0, vec![Fault::Reset]);
    for (path, attempts) in [("/sessions/online/1/invoices", 1), ("/invoices/query/metadata", 3)] {
        for client in [None, Some(&bare)] {
            send(&setup.url(path), client).await.unwrap_err();
        }
        assert_eq!(setup.seen(path), 2 * attempts);
    }
}

#[tokio::test]
async fn a_layer_retries_an_unknown_error_and_keeps_trailers() {
    let calls = Arc::new(AtomicU32::new(0));
    let server = service_fn(move |_: http::Request<String>| {
        let is_first = calls.fetch_add(1, Ordering::Relaxed) == 0;
        let trailers = [(http::header::ETAG, "1".parse().unwrap())].into_iter().collect();
        let frames =
            [Frame::data(Bytes::from("x")), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
        let response = http::Response::builder()
            .header("content-length", 1)
            .body(StreamBody::new(futures_util::stream::iter(frames)));
        std::future::ready(if is_first { Err("connection closed") } else { Ok(response.unwrap()) })
    });
    let adapter = Adapter::new("http://api.test").unwrap().policy(quick());
    let response: Result<_, KsefApiError> =
        adapter.layer(server).oneshot(http::Request::new(String::new())).await;
    let response = response.unwrap();
    assert!(!http_body::Body::is_end_stream(response.body()));
    let collected = response.collect().await.unwrap();
    assert_eq!(collected.trailers().unwrap()["etag"], "1");
    assert_eq!(collected.to_bytes(), "x");
}

#[tokio::test]
async fn reqwest_012_gets_no_token_while_it_would_follow_two_redirects() {
    use reqwest_012::redirect::Policy;
    let setup = Setup::start(Via::Reqwest012).await;
    for (policy, is_sent) in
        [(Policy::default(), false), (Policy::limited(2), false), (Policy::none(), true)]
    {
        let http = reqwest_012::Client::builder().no_proxy().redirect(policy).build().unwrap();
        let sent = setup.client.adapter.send(http.get(setup.url("/rate-limits"))).await;
        assert_eq!((sent.is_ok(), setup.seen("/")), (is_sent, is_sent.into()));
        assert!(sent.err().is_none_or(|it| it.to_string().contains("Policy::none()") && !it.maybe_processed()));
    }
}

#[tokio::test]
async fn our_error_keeps_its_meaning_inside_reqwests() {
    let setup = Setup::start(Via::Reqwest013).await;
    setup.ksef.script("/", [Fault::Html(200), Fault::Json(400), Fault::Json(500)]);
    let errors = [setup.download("1").await, setup.write().await, setup.write().await];
    for error in errors.map(Result::unwrap_err) {
        let meaning =
            |it: &KsefApiError| (it.kind(), it.maybe_processed(), it.classify().is_transient());
        let expected = meaning(&error);
        let body = StreamBody::new(futures_util::stream::iter([Err::<Frame<Bytes>, _>(error)]));
        let response = reqwest::Response::from(http::Response::new(reqwest::Body::wrap(body)));
        let wrapped = response.bytes().await.unwrap_err();
        assert_eq!(
            (wrapped.classify().is_transient(), meaning(&wrapped.into())),
            (expected.2, expected)
        );
    }
}
