//! An outage as an application sees it: a breaker switches it to offline mode and back, a watch
//! keeps its last good value, and the metrics tell the story afterwards.
//!
//! The periods are far below the defaults, so that the run takes seconds.

use std::sync::Arc;
use std::time::Duration;

use ksef_stand_in::{Fault, StandIn};
use metrics_exporter_prometheus::PrometheusBuilder;
use retry_runtime::{
    Breaker, BreakerState, KsefApiError, PollPolicy, RateLimits, SendKsef, Subscriber, Watch,
    ksef_retry,
};
use tokio::time::sleep;

struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    breaker: Breaker,
}

impl Client {
    #[ksef_retry(name = "rate_limits", max_attempts = 2, base_delay_ms = 50, breaker = self.breaker)]
    async fn rate_limits(&self) -> Result<RateLimits, KsefApiError> {
        let request = self.http.get(format!("{}/rate-limits", self.url));
        request.bearer_auth(&self.token).send_ksef().await?.json()
    }
}

async fn follow(breaker: Breaker) {
    let mut state = breaker.state();
    loop {
        state = breaker.changed_from(state).await;
        match state {
            BreakerState::Open => println!("breaker: open, so issue invoices offline"),
            BreakerState::HalfOpen => println!("breaker: half-open, so the next call is a probe"),
            BreakerState::Closed => println!("breaker: closed, so send what was issued offline"),
        }
    }
}

/// Prints readings until one's `is_degraded()` equals `degraded`.
async fn show_until(degraded: bool, readings: &mut Subscriber<RateLimits>) {
    while let Some(reading) = readings.next().await {
        match (reading.error(), reading.age()) {
            (Some(error), Some(age)) => {
                println!("watch: degraded, with a value {age:.1?} old: {error}");
            }
            (Some(error), None) => println!("watch: degraded, with no value yet: {error}"),
            (None, _) => println!("watch: fresh"),
        }
        if reading.is_degraded() == degraded {
            return;
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let prometheus =
        PrometheusBuilder::new().set_buckets(&[0.1, 1.0, 2.0, 10.0])?.install_recorder()?;
    let ksef = StandIn::unlimited().await;
    let client = Arc::new(Client {
        http: reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(2))
            .timeout(Duration::from_secs(5))
            .redirect(reqwest::redirect::Policy::none())
            .build()?,
        url: ksef.url().to_owned(),
        token: ksef.access_token(),
        breaker: Breaker::new().name("ksef").failure_threshold(3).open_for(Duration::from_secs(1)),
    });
    tokio::spawn(follow(client.breaker.clone()));

    let policy =
        PollPolicy::builder().name("limits").interval_ms(100).max_interval_ms(400).build()?;
    let watch = Watch::spawn(policy, move || {
        let client = client.clone();
        async move { client.rate_limits().await }
    });
    let mut readings = watch.subscribe();
    show_until(false, &mut readings).await;

    println!("-- KSeF goes down");
    ksef.random_faults(0, 1.0, vec![Fault::Html(503)]);
    show_until(true, &mut readings).await;
    let repair = async {
        sleep(Duration::from_secs(2)).await;
        println!("-- KSeF is back");
        ksef.heal();
    };
    tokio::join!(repair, show_until(false, &mut readings));

    println!("\n{}", prometheus.render());
    Ok(())
}
