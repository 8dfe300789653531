//! Whole jobs against the stand-in's strict windows, with uneven latency.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::join_all;
use ksef_stand_in::Windows;
use rand::prelude::*;
use retry_runtime::{KsefApiError, KsefLimiters, Limiter, Quota, ksef_retry};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::support::{ms, rows, secs};

struct Server {
    windows: RefCell<Windows>,
    rng: RefCell<StdRng>,
    refused: Cell<usize>,
    sent_at: RefCell<Vec<Instant>>,
}

impl Server {
    fn new(limits: [i64; 3]) -> Self {
        let rng = StdRng::seed_from_u64(limits.iter().sum::<i64>().unsigned_abs()).into();
        Self {
            windows: Windows::new(limits).into(),
            rng,
            refused: 0.into(),
            sent_at: RefCell::default(),
        }
    }

    #[ksef_retry(limit = limiter)]
    async fn call(&self, limiter: &Limiter) -> Result {
        let latency = || sleep(ms(self.rng.borrow_mut().random_range(10..=200)));
        self.sent_at.borrow_mut().push(Instant::now());
        latency().await;
        let verdict = self.windows.borrow_mut().arrive();
        latency().await;
        self.refused.set(self.refused.get() + usize::from(verdict.is_err()));
        verdict.map_err(KsefApiError::rate_limited)
    }

    async fn run(&self, limiter: &Limiter, calls: usize) -> Duration {
        let start = Instant::now();
        assert!(join_all((0..calls).map(|_| self.call(limiter))).await.iter().all(Result::is_ok));
        start.elapsed()
    }
}

#[tokio::test(start_paused = true)]
async fn every_group_finishes_close_to_the_legal_bound_with_no_429() {
    let mut routes: Vec<_> =
        rows(include_str!("../data/endpoints.tsv")).filter(|row| row[5] != "-1").collect();
    routes.sort_by_key(|row| row[2]);
    routes.dedup_by_key(|row| row[2]);
    assert_eq!(routes.len(), 15);
    for row in routes {
        let limits = [3, 4, 5].map(|at| row[at].parse::<i64>().unwrap());
        let hourly = usize::try_from(limits[2]).unwrap();
        for calls in [hourly * 9 / 10, hourly, hourly * 10] {
            let server = Server::new(limits);
            let took =
                server.run(&KsefLimiters::new().context("a").route(row[0], row[1]), calls).await;
            let bound = Windows::least_time(limits, calls);
            assert_eq!(server.refused.get(), 0, "{row:?}");
            // Each window that a job waits out costs one round trip. This group's hourly budget
            // goes in 65 s, and six round trips are up to 3% of that.
            let is_short = row[2] == "collectiveIdentifier" && calls <= hourly;
            assert!(
                took <= bound.mul_f64(if is_short { 1.03 } else { 1.02 }),
                "{calls} of {}: {took:?} for {bound:?}",
                row[2]
            );
        }
    }
}

/// With no window longer than a second, the round trip is a large part of each window.
#[tokio::test(start_paused = true)]
async fn the_anonymous_group_loses_at_most_one_round_trip_a_window() {
    let server = Server::new([60, -1, -1]);
    let took =
        server.run(&KsefLimiters::new().context("a").route("POST", "/auth/challenge"), 600).await;
    assert_eq!(server.refused.get(), 0);
    assert!(took <= secs(9) + 10 * ms(400), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_budget_spent_by_another_program_costs_only_the_requests_in_flight() {
    let server = Server::new([8, 16, 64]);
    let limiter = || Limiter::new(Quota::new().per_second(8).per_minute(16).per_hour(64));
    let start = Instant::now();
    server.run(&limiter(), 64).await;
    sleep(secs(600)).await;

    let second_start = Instant::now();
    server.sent_at.take();
    server.run(&limiter(), 40).await;
    let sent = server.sent_at.take();
    assert_eq!(server.refused.get(), 8);
    assert!(sent[..8].iter().all(|&at| at == second_start));
    assert!(sent[8..].iter().all(|&at| at >= start + secs(3600)));
}
