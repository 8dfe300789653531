//! Random programs of requests and calls, judged by what the server saw.
//!
//! `PROGRAMS` sets how many run. `TRACES` names a file for all that happened in each, so that two
//! versions of the library can be compared with `diff`.

#![cfg(unix)]

mod program;
mod rules;
mod server;
#[path = "../support/mod.rs"]
mod support;
mod world;

use futures_util::future::join_all;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::timeout;

use program::{MOST_ATTEMPTS, Program, Via};
use server::{Server, Url};
use support::{Log, secs};
use world::{Error, World};

fn server_for(program: &Program) -> Server {
    Server::new(program.requests.iter().map(|it| Url::new(&it.answers, it.then, it.latency_ms)))
}

/// Runs a program, checks it, and says whether it succeeded.
async fn check(program: &Program, server: &Server, wire: (reqwest::Client, String)) -> bool {
    let world = World::new(program, server, wire);
    let result = timeout(secs(24 * 3600), world.run(&program.root)).await;
    server.trace(format_args!("breakers {:?}", world.breakers));

    let state = server.state();
    let story = || format!("in {program:?}\n{}", state.trace.join("\n"));
    let result = result.unwrap_or_else(|_| panic!("a hang {}", story()));
    for (number, (request, url)) in program.requests.iter().zip(&state.urls).enumerate() {
        let (around, used) = (request.around, world.used.borrow()[number]);
        if request.is_write && !around.is_vouched {
            assert!(url.applied <= 1 + around.sharers, "/{number} was applied twice {}", story());
        }
        if let Err(Error::Ours(error)) = &result
            && request.is_write
            && url.applied > 0
        {
            assert!(error.maybe_processed(), "/{number} was applied untold {}", story());
        }
        // Each caller of a `Coalescer` has attempts of its own, and a step that is dropped midway
        // has not given up.
        if program.is_steady
            && !around.is_in_loop
            && around.sharers == 0
            && !world.was_cut_short.get()
        {
            assert!(url.asked <= MOST_ATTEMPTS, "/{number} was asked too often {}", story());
        }
        if result.is_ok() && !around.is_optional {
            assert!(used > 0, "/{number} was lost {}", story());
        }
    }
    result.is_ok()
}

/// Gives whether the program succeeded, and its trace.
fn on_the_paused_clock(seed: u64) -> (bool, String) {
    let (program, folder) = (Program::generate(seed, true), tempfile::tempdir().unwrap());
    let (log, recorder) = (Log::start(), PrometheusBuilder::new().build_recorder());
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let run = async {
        let server = server_for(&program);
        let has_succeeded = check(&program, &server, server.on_a_local_socket(&folder)).await;
        (has_succeeded, server.state().trace.clone())
    };
    let runtime = runtime.enable_all().start_paused(true).build().unwrap();
    let (has_succeeded, trace) = metrics::with_local_recorder(&recorder, || runtime.block_on(run));

    let figures = recorder.handle().render();
    let is_count = |line: &&str| line.contains("_total{") || line.contains("attempts_sum{");
    let mut counts: Vec<_> =
        figures.lines().filter(is_count).filter(|it| !it.ends_with(" 0")).collect();
    counts.sort_unstable();
    let parts = [trace.join("\n"), log.events().join("\n"), counts.join("\n")];
    (has_succeeded, format!("# {seed} {program:?}\n{}\n", parts.join("\n")))
}

#[test]
fn no_write_is_doubled_or_untold_no_retries_multiply_and_nothing_is_lost_or_hangs() {
    let programs = support::soak(1000, 12_000);
    let (successes, traces): (Vec<_>, String) = (0..programs).map(on_the_paused_clock).unzip();
    if let Ok(file) = std::env::var("TRACES") {
        std::fs::write(file, traces).unwrap();
    }
    let succeeded: u64 = successes.into_iter().map(u64::from).sum();
    assert!((programs / 4..programs * 9 / 10).contains(&succeeded), "{succeeded}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    assert!((0..50).all(|seed| on_the_paused_clock(seed) == on_the_paused_clock(seed)));
}

/// What is checked holds however the timeouts fall, so the machine's speed does not matter.
#[tokio::test]
async fn the_same_holds_over_tcp_on_the_real_clock() {
    let programs = (0..60).map(|seed| Program::generate(seed, false));
    let programs = programs.filter(|it| it.requests.iter().any(|it| it.via != Via::Layer));
    join_all(programs.map(async |program| {
        let server = server_for(&program);
        check(&program, &server, server.on_loopback().await).await
    }))
    .await;
}
