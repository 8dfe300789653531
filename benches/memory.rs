//! Sizes of futures, allocations, and the heap of many waiting calls.

use std::alloc::System;
use std::time::{Duration, Instant};

use retry_benches::calls::{self, Failing, Large, Ready, Yielding, repeat};
use retry_benches::paused_runtime as paused;
use retry_benches::sends::{self, Bench, Client, Request};
use retry_runtime::{Group, KsefLimiters, Limiter, Quota, ksef_retry};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tokio::time::sleep;

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations(work: impl FnOnce()) -> usize {
    let region = Region::new(HEAP);
    work();
    region.change().allocations
}

fn megabytes_held(region: &Region<'_, System>) -> f64 {
    let change = region.change();
    (change.bytes_allocated as f64 - change.bytes_deallocated as f64) / 1e6
}

/// Spawns calls and lets each run until it waits.
async fn park<F: Future<Output: Send> + Send + 'static>(count: u64, call: impl Fn(u64) -> F) {
    (0..count).for_each(|input| drop(tokio::spawn(call(input))));
    // A paused clock moves only once every task is idle.
    sleep(Duration::from_nanos(1)).await;
}

fn calls() {
    println!(
        "| Call | Future, bytes | With a 4 KiB body | Allocations in 1,000 successes | 100,000 parked, MB |"
    );
    macro_rules! row {
        ($($contender:ident)*) => {$({
            let sizes = [size_of_val(&calls::$contender::<Ready>(0)), size_of_val(&calls::$contender::<Large>(0))];
            let (runtime, parking) = (paused(), paused());
            runtime.block_on(repeat(1, calls::$contender::<Yielding>));
            let allocations = allocations(|| runtime.block_on(repeat(1000, calls::$contender::<Yielding>)));
            let region = Region::new(HEAP);
            parking.block_on(park(100_000, calls::$contender::<Failing>));
            let parked = megabytes_held(&region);
            println!("| {} | {} | {} | {allocations} | {parked:.1} |", stringify!($contender), sizes[0], sizes[1]);
        })*};
    }
    row!(bare by_hand attribute function tokio_retry backon backon_macros);
    row!(attribute_with_deadline function_with_deadline backon_in_timeout);
}

fn requests() {
    println!(
        "\n| Added to a request | Allocations, GET | Allocations, 1 MB write | Bytes, 1 MB write |"
    );
    let each = |client, request| {
        let bench = Bench::new(client, request);
        let region = Region::new(HEAP);
        bench.send(1000);
        [region.change().allocations, region.change().bytes_allocated].map(|it| it as f64 / 1000.0)
    };
    for client in [
        Client::SendKsef,
        Client::ReqwestRetry,
        Client::Adapter,
        Client::Middleware,
        Client::PeerStack,
    ] {
        let added =
            |request, at: usize| each(client, request)[at] - each(Client::Plain, request)[at];
        let write = Request::Write(1_000_000);
        println!(
            "| {client:?} | {:.1} | {:.1} | {:.0} |",
            added(Request::Get, 0),
            added(write, 0),
            added(write, 1)
        );
    }
}

fn after_a_503() {
    println!("\n| Waiting after a 503 | Bytes for each call |");
    for client in [Client::Adapter, Client::AdapterInACall, Client::Middleware, Client::PeerStack] {
        let bench = Bench::new(client, Request::Get);
        let region = Region::new(HEAP);
        bench.park(1000);
        println!("| {client:?} | {:.0} |", megabytes_held(&region) * 1000.0);
    }
    let [send_ksef, adapter] = sends::sizes_of_three_joined();
    println!("\nThe future of three joined requests: {send_ksef} bytes, {adapter} with an adapter");
}

fn waiting_calls(count: u64) {
    #[ksef_retry(limit = &limiter, deadline_ms = 2_000_000_000)]
    async fn call(limiter: Limiter) -> calls::Result {
        Ok(0)
    }
    let (runtime, limiter) =
        (paused(), Limiter::new(Quota::new().per_second(10).per_minute(120).per_hour(1200)));
    let (region, start) = (Region::new(HEAP), Instant::now());
    runtime.block_on(park(count, |_| call(limiter.clone())));
    let held = megabytes_held(&region);
    runtime.block_on(async { drop(limiter.acquire().await) });
    println!(
        "| {count} waiting calls | {:.0?} | {held:.1} | {:.1} |",
        start.elapsed(),
        megabytes_held(&region)
    );
}

fn contexts(count: u64) {
    let (runtime, ksef) = (paused(), KsefLimiters::new());
    let (region, start) = (Region::new(HEAP), Instant::now());
    runtime.block_on(async {
        for id in 0..count {
            drop(ksef.context(format!("{id:010}")).group(Group::InvoiceSend).acquire().await);
        }
        let held = megabytes_held(&region);
        sleep(Duration::from_secs(3600)).await;
        drop(ksef.context("an hour later"));
        println!(
            "| {count} contexts | {:.1?} | {held:.1} | {:.1} |",
            start.elapsed(),
            megabytes_held(&region)
        );
    });
}

fn main() {
    calls();
    requests();
    after_a_503();
    println!("\n| Scale | Time to add and finish all | MB at the peak | MB afterwards |");
    [10_000, 100_000].into_iter().for_each(waiting_calls);
    [1000, 10_000].into_iter().for_each(contexts);
}
