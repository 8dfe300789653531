//! Tests with real processes, each a copy of this binary.

use std::process::Stdio;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use retry_runtime::{Group, KsefLimiters, Quota, RateLimits};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::redis_only::SLOTS;
use crate::server::{Server, connect};
use crate::suite::{limiter, refusal};
use crate::support::{Log, ms, secs};

/// Holds a worker's store (a Redis port or a folder), number of calls and time for each.
pub const JOB: &str = "STORES_TEST_JOB";

fn quota() -> Quota {
    Quota::new().per(4, ms(100)).per(20, ms(700))
}

/// Prints the time, in microseconds, at which each call starts.
pub async fn work(job: &str) {
    let (store, calls, hold_ms): (String, u32, u64) = serde_json::from_str(job).unwrap();
    let ksef = match store.parse() {
        Ok(port) => KsefLimiters::redis(connect(port).await, "office"),
        Err(_) => KsefLimiters::on_disk(store).unwrap(),
    };
    if calls == 0 {
        // Writes as fast as it can, to be killed in the middle of it.
        let limiters = ksef.context("doomed");
        limiters
            .update(&RateLimits::default().with(Group::Other, Quota::new().per(u32::MAX, ms(1))));
        loop {
            drop(limiters.group(Group::Other).acquire().await);
        }
    }
    let limiter = limiter(&ksef, quota());
    let call = async |_| {
        let _permit = limiter.acquire().await;
        println!("{}", SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros());
        sleep(ms(hold_ms)).await;
    };
    join_all((0..calls).map(call)).await;
    ksef.flush().await;
}

fn worker(store: &impl ToString, calls: u32, hold_ms: u32) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env(JOB, json!([store.to_string(), calls, hold_ms]).to_string());
    command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
}

pub async fn four_processes_never_exceed_a_window_together() {
    let server = Server::start().await;
    four_workers_keep_to_the_limit(&server.port).await;
}

pub async fn four_processes_on_disk_keep_to_one_limit_while_others_are_killed() {
    let folder = tempfile::tempdir().unwrap();
    let kill = async {
        for lifetime in 0..20 {
            let mut doomed = worker(&folder.path().display(), 0, 0);
            sleep(ms(30 + lifetime)).await;
            doomed.kill().await.unwrap();
        }
    };
    let path = folder.path().display();
    tokio::join!(four_workers_keep_to_the_limit(&path), kill);

    let log = Log::start();
    assert_eq!(
        refusal(&KsefLimiters::on_disk(&folder).unwrap().context("doomed").group(Group::Anonymous))
            .await,
        None
    );
    assert_eq!(log.events(), [""; 0], "no dead process holds the lock");
}

async fn four_workers_keep_to_the_limit(store: &impl ToString) {
    let mut starts = Vec::new();
    for output in join_all((0..4).map(|_| worker(store, 20, 5).wait_with_output())).await {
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
    let mut doomed = worker(&server.port, 4, 999_000);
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
