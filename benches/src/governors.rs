//! One governor limit for each window, on tokio's clock.

use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::time::{Instant, sleep};

pub struct Governors {
    start: Instant,
    buckets: Vec<RateLimiter<NotKeyed, InMemoryState, Clock, NoOpMiddleware<Duration>>>,
}

#[derive(Clone)]
struct Clock(Instant);

impl governor::clock::Clock for Clock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

impl Governors {
    /// Without `bursts`, requests are evenly spaced.
    pub fn new(windows: impl IntoIterator<Item = (u32, Duration)>, bursts: bool) -> Self {
        let start = Instant::now();
        let buckets = windows.into_iter().map(|(limit, window)| {
            let burst = if bursts { limit } else { 1 };
            let quota = Quota::with_period(window / limit).unwrap();
            RateLimiter::direct_with_clock(
                quota.allow_burst(burst.try_into().unwrap()),
                Clock(start),
            )
        });
        Self { start, buckets: buckets.collect() }
    }

    pub async fn until_ready(&self) {
        for bucket in self.buckets.iter().rev() {
            while let Err(not_until) = bucket.check() {
                sleep(not_until.wait_time_from(self.start.elapsed())).await;
            }
        }
    }
}
