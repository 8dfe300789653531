//! An adapter cannot hang.

use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;

use bytes::Bytes;
use futures_util::{StreamExt, poll, stream};
use http_body_util::{BodyExt, StreamBody};
use retry_runtime::{Adapter, ErrorKind, KsefLimiters, RetryPolicy};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{once, secs};

#[tokio::test(start_paused = true)]
async fn silence_is_a_timeout_and_an_upload_gets_longer() {
    let (model, set) = (Model::new(|_| pending()), RetryPolicy::builder().max_attempts(1));
    let cases = [
        (0, once(), 100),
        (160 << 10, once(), 110),
        (0, set.attempt_timeout_ms(500_000).build().unwrap(), 500),
    ];
    for (bytes, policy, seconds) in cases {
        let start = Instant::now();
        let error = model
            .send(&plain_adapter().policy(policy), "PUT", BASE, vec![0; bytes].into())
            .await
            .unwrap_err();
        assert_eq!(
            (error.kind(), error.maybe_processed(), start.elapsed()),
            (ErrorKind::Timeout, true, secs(seconds))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_body_is_no_timeout_but_a_silent_one_is() {
    let adapter = Adapter::ksef(BASE, KsefLimiters::new().context("a")).unwrap().policy(once());
    for (gap, expected) in [(99, (true, 297)), (101, (false, 100))] {
        let server = service_fn(move |_: http::Request<String>| async move {
            let pieces = stream::iter(0..3).then(move |_| async move {
                sleep(secs(gap)).await;
                Ok::<_, Infallible>(http_body::Frame::data(Bytes::from("x")))
            });
            Ok::<_, Infallible>(http::Response::new(StreamBody::new(pieces)))
        });
        let (start, request) =
            (Instant::now(), http::Request::get(format!("{BASE}/invoices/ksef/1")));
        let response = adapter.layer(server).oneshot(request.body(String::new()).unwrap()).await;
        assert_eq!((response.is_ok(), start.elapsed().as_secs()), expected);
        if let Ok(response) = response {
            assert_eq!(response.collect().await.unwrap().to_bytes(), "xxx");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_on_this_side_is_not_the_servers_silence() {
    // The second sleep starts only when the request is polled again, as a send after a connect does.
    for (answers_in, expected) in [(5, (true, 5)), (500, (false, 100))] {
        let model = Model::new(move |_| async move {
            sleep(secs(1)).await;
            sleep(secs(answers_in)).await;
            answer(200, None)
        });
        let adapter = plain_adapter();
        let mut write = pin!(model.send(&adapter, "POST", BASE, Bytes::new()));
        assert!(poll!(&mut write).is_pending());
        sleep(secs(3600)).await;
        let start = Instant::now();
        assert_eq!((write.await.is_ok(), start.elapsed().as_secs()), expected);
    }
}

#[tokio::test]
async fn a_requests_own_timeout_replaces_the_default() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let request = reqwest::Client::new().get(&url).timeout(secs(300));
    let sending = tokio::spawn(Adapter::new(&url).unwrap().policy(once()).send(request));
    let _silent = listener.accept().await.unwrap();
    tokio::time::pause();
    let start = Instant::now();
    assert_eq!(sending.await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
    assert!(start.elapsed() > secs(290));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_wins_over_an_equal_timeout_but_not_over_a_status_that_has_come() {
    let policy = RetryPolicy::builder().base_delay_ms(1).attempt_timeout_ms(1000).deadline_ms(1000);
    let adapter = plain_adapter().policy(policy.build().unwrap());
    let error = Model::new(|_| pending()).get(&adapter, "/").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);

    let stalling = service_fn(async |_: http::Request<String>| {
        let pieces = stream::pending::<Result<http_body::Frame<Bytes>, Infallible>>();
        http::Response::builder().status(429).body(StreamBody::new(pieces))
    });
    let request = http::Request::get(BASE).body(String::new()).unwrap();
    assert_eq!(adapter.layer(stalling).oneshot(request).await.unwrap().status(), 429);
}
