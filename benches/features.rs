//! Time for the features that have no peer, at a usual size and at ten times that.
//!
//! Built with `metrics`, and with a Prometheus recorder installed.

use std::hint::black_box;
use std::process::{Command, Stdio};

use divan::Bencher;
use futures_util::FutureExt;
use futures_util::future::join_all;
use metrics_exporter_prometheus::PrometheusBuilder;
use reqwest::StatusCode;
use retry_benches::calls::{self, Body, Ready, Yielding, repeat};
use retry_benches::runtime;
use retry_runtime::{
    Breaker, Coalescer, Group, KsefApiError, KsefLimiters, Quota, RateLimits, ksef_retry,
};
use serde_json::json;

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
    std::thread::sleep(std::time::Duration::from_millis(300));

    let (runtime, client) =
        (runtime(), redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap());
    let connection = runtime.block_on(client.get_multiplexed_async_connection()).unwrap();
    let limiters = KsefLimiters::redis(connection, "bench").context("a");
    limiters.update(&RateLimits::default().with(
        Group::Other,
        Quota::new().per_second(1 << 20).per_minute(1 << 21).per_hour(1 << 22),
    ));
    let limiter = limiters.group(Group::Other);
    let acquire = || runtime.block_on(limiter.acquire().map(drop));
    (0..held).for_each(|_| acquire());
    bencher.bench_local(acquire);
    server.kill().and_then(|()| server.wait()).unwrap();
}

fn main() {
    PrometheusBuilder::new().install_recorder().unwrap();
    divan::main();
}
