//! What calls cost in heap. One test, since the allocator is shared by all threads.

mod support;

use std::io;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use ksef_stand_in::{Fault, StandIn};
use peak_alloc::PeakAlloc;
use retry_runtime::{Adapter, Coalescer, Group, KsefLimiters, SendKsef};
use tower::{Layer, ServiceExt};

use support::{client_for, on_paused_clock, secs};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The bytes that `work` needs at its peak, and those that it leaves behind.
async fn measure(work: impl Future<Output = ()>) -> (usize, usize) {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    work.await;
    (HEAP.peak_usage() - before, HEAP.current_usage().saturating_sub(before))
}

#[tokio::main(flavor = "current_thread")]
async fn a_huge_error_body_costs_about_a_mebibyte() {
    let ksef = StandIn::unlimited().await;
    let http = client_for(&ksef);
    for length in [None, Some(1 << 30)] {
        ksef.script("/", [Fault::Flood(502, length)]);
        let read = async {
            assert_eq!(
                http.get(ksef.url()).send_ksef().await.unwrap_err().status_code(),
                Some(502)
            );
        };
        // The body, the buffer that it outgrew, and hyper's own of 400 KiB.
        let (peak, _) = measure(read).await;
        assert!(peak < 3 << 20, "{peak}");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn an_endless_response_streams_through_the_middleware() {
    let ksef = StandIn::unlimited().await;
    ksef.script("/", [Fault::Flood(200, None)]);
    let adapter = Adapter::new(ksef.url()).unwrap();
    let client = reqwest_middleware::ClientBuilder::new(client_for(&ksef)).with(adapter).build();
    let read = async {
        let (mut response, mut bytes) = (client.get(ksef.url()).send().await.unwrap(), 0);
        while bytes < 300 << 20 {
            bytes += response.chunk().await.unwrap().unwrap().len();
        }
    };
    let (peak, _) = measure(read).await;
    assert!(peak < 3 << 20, "{peak}");
}

#[tokio::main(flavor = "current_thread")]
async fn a_body_and_an_error_keep_only_what_they_hold() {
    const LENGTH: usize = 5 << 20;
    let ksef = StandIn::unlimited().await;
    let (http, mut kept) = (client_for(&ksef), Vec::with_capacity(100));
    ksef.script("/", vec![Fault::Json(503); 101]);
    let get = || http.get(ksef.url()).send_ksef();
    get().await.unwrap_err();
    for _ in 0..100 {
        kept.push(get().await.unwrap_err());
    }
    let before = HEAP.current_usage();
    drop(kept);
    assert!(before - HEAP.current_usage() < 100 * 2000, "{}", before - HEAP.current_usage());

    let pieces = || stream::repeat(Bytes::from(vec![0; 1024])).take(LENGTH / 1024);
    let service = tower::service_fn(move |_| {
        let body = StreamBody::new(pieces().map(Frame::data).map(Ok::<_, io::Error>));
        async { Ok::<_, io::Error>(http::Response::new(body)) }
    });
    let adapter = Adapter::ksef(ksef.url(), KsefLimiters::new().context("a")).unwrap();
    let request = http::Request::get(format!("{}/invoices/ksef/1", ksef.url()));
    let response = adapter.layer(service).oneshot(request.body(String::new()).unwrap());
    let body = response.await.unwrap().collect().await.unwrap().to_bytes();
    let before = HEAP.current_usage();
    drop(body);
    assert!((LENGTH..LENGTH + 1000).contains(&(before - HEAP.current_usage())));
}

async fn idle_contexts_and_finished_runs_are_freed() {
    let ksef = KsefLimiters::new();
    let contexts = async {
        for id in 0..10_000 {
            drop(ksef.context(id.to_string()).group(Group::InvoiceSend).acquire().await);
        }
        tokio::time::sleep(secs(3600)).await;
        drop(ksef.context("one more"));
    };
    let (peak, left) = measure(contexts).await;
    assert!(left < peak / 100, "{left} of {peak}");

    let coalescer = Coalescer::<u32, ()>::new();
    let runs = async {
        let mut runs: Vec<_> =
            (0..10_000).map(|key| Box::pin(coalescer.run(key, std::future::pending))).collect();
        assert!(runs.iter_mut().all(|run| run.now_or_never().is_none()));
    };
    assert!(measure(runs).await.1 < 1000);
}

#[test]
fn memory_follows_use() {
    a_huge_error_body_costs_about_a_mebibyte();
    an_endless_response_streams_through_the_middleware();
    a_body_and_an_error_keep_only_what_they_hold();
    on_paused_clock(idle_contexts_and_finished_runs_are_freed());
}
