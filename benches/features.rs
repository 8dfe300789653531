//! Time for the features that have no peer, at a usual size and at ten times that.
//!
//! Built with `metrics`, and with a Prometheus recorder installed.

use std::future::ready;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use divan::Bencher;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use metrics_exporter_prometheus::PrometheusBuilder;
use retry_benches::calls::{self, Body, Ready, Yielding, repeat};
use retry_benches::{paused_runtime, runtime};
use retry_runtime::{
    AccessToken, Adapter, Breaker, Coalescer, Group, KsefApiError, KsefLimiters, Limiter, Quota,
    RateLimits, ksef_retry,
};
use serde_json::json;
use tower::{Layer, ServiceExt, service_fn};

#[divan::bench(args = [100, 1000])]
fn calls_with_metrics(bencher: Bencher, count: u64) {
    let runtime = runtime();
    bencher.bench_local(|| runtime.block_on(repeat(count, calls::attribute::<Ready>)));
}

#[divan::bench(args = [100, 1000])]
fn calls_with_metrics_and_breaker(bencher: Bencher, count: u64) {
    #[ksef_retry(breaker = breaker)]
    async fn call(breaker: &Breaker, input: u64) -> calls::Result {
        Ready::run(input).await
    }
    let (runtime, breaker) = (runtime(), Breaker::new());
    bencher.bench_local(|| runtime.block_on(repeat(count, |input| call(&breaker, input))));
}

#[divan::bench(args = [100, 1000])]
fn coalesced_callers(bencher: Bencher, callers: u64) {
    let (runtime, coalescer) = (runtime(), Coalescer::<&str, u64>::new());
    let work = || async { tokio::spawn(Yielding::run(1)).await.unwrap() };
    bencher.bench_local(|| {
        runtime.block_on(join_all((0..callers).map(|_| coalescer.run("token", work))))
    });
}

#[divan::bench(args = [2, 20])]
fn decode_errors(bencher: Bencher, errors: usize) {
    let error = json!({"exceptionCode": 21405, "exceptionDescription": "Błąd walidacji.", "details": ["Pole jest puste."]});
    let body = json!({"exception": {"exceptionDetailList": vec![error; errors], "serviceCode": "00-0123-00"}}).to_string();
    let headers = reqwest::header::HeaderMap::new();
    bencher.bench(|| {
        KsefApiError::from_response(StatusCode::BAD_REQUEST, &headers, black_box(body.as_bytes()))
    });
}

#[divan::bench(args = [60, 600])]
fn route_of_path_with_bytes(bencher: Bencher, bytes: usize) {
    let (limiters, route) =
        (KsefLimiters::new().context("a"), "/sessions/20261001-SO/invoices/20261001-EE");
    let path = format!("/{}{route}", "p".repeat(bytes - route.len()));
    bencher.bench(|| limiters.route("GET", black_box(&path)));
}

#[divan::bench(args = [1000, 10_000])]
fn context_among(bencher: Bencher, contexts: u64) {
    let ksef = KsefLimiters::new();
    let _held: Vec<_> = (0..contexts).map(|id| ksef.context(format!("{id:010}"))).collect();
    bencher.bench(|| ksef.context(black_box("0000000500")).group(Group::InvoiceSend));
}

#[divan::bench(args = [1000, 10_000], sample_count = 300, sample_size = 1)]
fn redis_acquire_with_slots_held(bencher: Bencher, held: u32) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
    let mut server = command.stdout(Stdio::null()).spawn().expect("redis-server is installed");
    std::thread::sleep(Duration::from_millis(300));

    let (runtime, client) =
        (runtime(), redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap());
    let connection = runtime.block_on(client.get_multiplexed_async_connection()).unwrap();
    let limiter = roomy_limiter(&KsefLimiters::redis(connection, "bench"));
    let acquire = || runtime.block_on(limiter.acquire().map(drop));
    (0..held).for_each(|_| acquire());
    bencher.bench_local(acquire);
    server.kill().and_then(|()| server.wait()).unwrap();
}

/// Each of `others` contexts has a file in the folder too.
#[divan::bench(args = [(100, 1000), (1000, 10_000)].map(Load), sample_count = 2000, sample_size = 1)]
fn disk_acquire_among(bencher: Bencher, Load((others, held)): Load) {
    let (runtime, folder) = (runtime(), tempfile::tempdir().unwrap());
    let ksef = KsefLimiters::on_disk(folder.path()).unwrap();
    let acquire = |limiter: &Limiter| runtime.block_on(limiter.acquire().map(drop));
    (0..others).for_each(|id| acquire(&ksef.context(id.to_string()).group(Group::Other)));
    let limiter = roomy_limiter(&ksef);
    (0..held).for_each(|_| acquire(&limiter));
    bencher.bench_local(|| acquire(&limiter));
}

/// Contexts, and slots held.
#[derive(Clone, Copy, Debug)]
struct Load((u32, u32));

fn roomy_limiter(ksef: &KsefLimiters) -> Limiter {
    let limiters = ksef.context("a");
    let quota = Quota::new().per_second(1 << 20).per_minute(1 << 21).per_hour(1 << 22);
    limiters.update(&RateLimits::default().with(Group::Other, quota));
    limiters.group(Group::Other)
}

const BASE: &str = "http://api.test";

/// A request through the layer to a service in memory, which answers with `status`.
async fn get(adapter: &Adapter, status: impl Fn() -> u16 + Clone + Send + 'static) {
    let service =
        service_fn(move |_| ready(Response::builder().status(status()).body(String::new())));
    let request = Request::get(BASE).body(String::new()).unwrap();
    assert_eq!(adapter.layer(service).oneshot(request).await.unwrap().status(), 200);
}

#[divan::bench(args = [100, 1000])]
fn requests_that_wait_for_one_token_renewal(bencher: Bencher, requests: usize) {
    let runtime = paused_runtime();
    let token = || ready(Ok(AccessToken::new("token").valid_for(Duration::from_secs(60))));
    let adapter = Adapter::new(BASE).unwrap().token_source(token);
    bencher.bench_local(|| {
        runtime.block_on(async {
            tokio::time::advance(Duration::from_secs(60)).await;
            join_all((0..requests).map(|_| get(&adapter, || 200))).await
        })
    });
}

#[divan::bench(args = [100, 1000])]
fn pages_that_are_each_retried_in_place(bencher: Bencher, pages: usize) {
    #[ksef_retry]
    async fn read_pages(adapter: &Adapter, pages: usize) -> calls::Result {
        static SENT: AtomicUsize = AtomicUsize::new(0);
        for _ in 0..pages {
            get(adapter, || [503, 200][SENT.fetch_add(1, Ordering::Relaxed) % 2]).await;
        }
        Ok(0)
    }
    let (runtime, adapter) = (paused_runtime(), Adapter::new(BASE).unwrap());
    bencher.bench_local(|| runtime.block_on(read_pages(&adapter, pages)).unwrap());
}

/// Every level has a request, and all the levels above it count that.
#[divan::bench(args = [100, 1000], sample_count = 10)]
fn levels_of_recursion(bencher: Bencher, levels: usize) {
    #[ksef_retry]
    async fn descend(adapter: &Adapter, levels: usize) -> calls::Result {
        get(adapter, || 200).await;
        if levels == 1 { Ok(0) } else { Box::pin(descend(adapter, levels - 1)).await }
    }
    let (runtime, adapter) = (paused_runtime(), Adapter::new(BASE).unwrap());
    bencher.bench_local(|| runtime.block_on(descend(&adapter, levels)).unwrap());
}

fn main() {
    PrometheusBuilder::new().install_recorder().unwrap();
    divan::main();
}
