//! Tests with real processes, each a copy of this binary.

use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use retry_runtime::{KsefLimiters, Quota};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::redis_only::SLOTS;
use crate::server::{Server, connect};
use crate::suite::limiter;
use crate::support::{ms, secs};

/// Holds a worker's Redis port, number of calls and time for each.
pub const JOB: &str = "STORES_TEST_JOB";

fn quota() -> Quota {
    Quota::new().per(4, ms(100)).per(20, ms(700))
}

/// Prints the time, in microseconds, at which each call starts.
pub async fn work(job: &str) {
    let [port, calls, hold_ms] = serde_json::from_str(job).unwrap();
    let ksef = KsefLimiters::redis(connect(u16::try_from(port).unwrap()).await, "office");
    let limiter = limiter(&ksef, quota());
    let call = async |_| {
        let _permit = limiter.acquire().await;
        println!("{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros());
        sleep(ms(hold_ms)).await;
    };
    join_all((0..calls).map(call)).await;
    ksef.flush().await;
}

fn worker(server: &Server, calls: u32, hold_ms: u32) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(JOB, format!("[{}, {calls}, {hold_ms}]", server.port));
    command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

pub async fn four_processes_never_exceed_a_window_together() {
    let server = Server::start().await;
    let mut starts = Vec::new();
    for output in join_all((0..4).map(|_| worker(&server, 20, 5).wait_with_output())).await {
        let printed = String::from_utf8(output.unwrap().stdout).unwrap();
        starts.extend(printed.lines().map(|line| line.parse::<u64>().unwrap()));
    }
    starts.sort_unstable();
    assert_eq!(starts.len(), 80);
    for (limit, micros) in [(4, 100_000), (20, 700_000)] {
        assert!(starts.windows(limit + 1).all(|run| run[limit] - run[0] >= micros));
    }
}

pub async fn a_killed_process_frees_its_slots() {
    let server = Server::start().await;
    let mut doomed = worker(&server, 4, 999_000);
    let mut lines = BufReader::new(doomed.stdout.take().unwrap()).lines();
    for _ in 0..4 {
        lines.next_line().await.unwrap().unwrap();
    }
    doomed.kill().await.unwrap();

    let limiter = limiter(&server.limiters().await, quota());
    assert!(timeout(ms(500), limiter.acquire()).await.is_err());
    // In place of waiting for the minute after which a running attempt counts as ended.
    for lease in server.run::<Vec<String>>(&["ZRANGE", SLOTS, "0", "-1"]).await {
        server.run::<()>(&["ZINCRBY", SLOTS, "-60000", &lease]).await;
    }
    assert!(timeout(secs(20), limiter.acquire()).await.is_ok());
}
