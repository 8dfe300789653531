//! Bodies that are streams.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Full, StreamBody};
use ksef_stand_in::Fault;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use retry_runtime::{ErrorKind, KsefApiError, ksef_retry};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::Result;
use crate::clients::{Setup, Via};
use crate::model::{BASE, answer, plain_adapter};
use crate::support::secs;

/// Its clones share one stream, as octocrab's do.
#[derive(Clone)]
struct Shared(Arc<Mutex<Full<Bytes>>>);

impl Body for Shared {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Pin::new(&mut *self.0.lock().unwrap()).poll_frame(cx)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().unwrap().size_hint()
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_whose_clones_share_a_stream_goes_again_only_whole() {
    for (refusal, is_read, expected) in
        [(429, true, (429, 1)), (401, true, (401, 1)), (429, false, (200, 2))]
    {
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let log = bodies.clone();
        let server = service_fn(move |request: http::Request<Shared>| {
            let (log, is_first) = (log.clone(), log.lock().unwrap().is_empty());
            async move {
                let body = if is_read || !is_first {
                    request.collect().await.unwrap().to_bytes()
                } else {
                    "whole".into()
                };
                log.lock().unwrap().push(body);
                answer(if is_first { refusal } else { 200 }, None)
            }
        });
        let adapter =
            plain_adapter().token_source(async || Ok(retry_runtime::AccessToken::new("t")));
        let request =
            http::Request::post(BASE).body(Shared(Mutex::new("whole".into()).into())).unwrap();
        let response = adapter.layer(server).oneshot(request).await.unwrap();
        let _: &dyn Sync = response.body();
        assert_eq!(
            (response.status().as_u16(), &*bodies.lock().unwrap()),
            (expected.0, &vec![Bytes::from("whole"); expected.1])
        );
    }
}

/// Answers in the client's place, having read a piece of the body every so many seconds.
struct Reader(u64);

#[async_trait::async_trait]
impl Middleware for Reader {
    async fn handle(
        &self,
        mut request: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        while request.body_mut().as_mut().unwrap().frame().await.is_some() {
            sleep(secs(self.0)).await;
        }
        Ok(http::Response::new("").into())
    }
}

#[tokio::test(start_paused = true)]
async fn an_upload_lasts_as_long_as_the_server_reads() {
    // 160 KiB may be on their way unseen, which adds 10 s to the 100.
    let timeout = Some(ErrorKind::Timeout);
    for (length, gap, expected) in [
        (10, 99, (None, 990)),
        (10, 101, (timeout, 100)),
        (160 << 10, 109, (None, 1090)),
        (160 << 10, 111, (timeout, 110)),
    ] {
        let client = ClientBuilder::new(reqwest::Client::new())
            .with(plain_adapter())
            .with(Reader(gap))
            .build();
        let pieces =
            stream::iter(0..10).map(|_| Ok::<_, Infallible>(Frame::data(Bytes::from("x"))));
        let request = client
            .put(BASE)
            .header("content-length", length)
            .body(reqwest::Body::wrap(StreamBody::new(pieces)));
        let start = Instant::now();
        let kind = request.send().await.err().map(|error| KsefApiError::from(error).kind());
        assert_eq!((kind, start.elapsed().as_secs()), expected);
    }
}

#[tokio::test]
async fn a_stream_that_meets_an_expired_token_is_made_anew_once() {
    #[ksef_retry(max_attempts = 9, base_delay_ms = 1)]
    async fn upload(setup: &Setup) -> anyhow::Result<()> {
        let (http, adapter) = (reqwest::Client::new(), &setup.client.adapter);
        let request =
            http.post(setup.url("/sessions/online")).body(reqwest::Body::wrap("{}".to_owned()));
        if setup.client.via == Via::Middleware {
            let client = ClientBuilder::new(http).with(adapter.clone()).build();
            client.execute(request.build()?).await?.error_for_status()?;
        } else {
            adapter.send(request).await?;
        }
        Ok(())
    }
    for via in [Via::Reqwest013, Via::Middleware] {
        let setup = Setup::start(via).await;
        upload(&setup).await.unwrap();
        setup.ksef.expire_token();
        upload(&setup).await.unwrap();
        assert_eq!((setup.seen("/"), setup.ksef.open_sessions()), (3, 2));

        setup.ksef.script("/", vec![Fault::Json(401); 9]);
        upload(&setup).await.unwrap_err();
        assert_eq!(setup.seen("/"), 3 + 2);
    }
}
