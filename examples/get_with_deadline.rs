//! A GET from an API that is not KSeF, which has 8 seconds in all and can be cancelled.
//!
//! This API wraps its answers in an envelope with a `status` of its own. A failure in there is
//! the server's verdict, not a passing fault, so it is not retried.

use std::time::{Duration, Instant};

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{KsefApiError, SendKsef, ksef_retry};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

#[derive(Deserialize)]
struct Envelope {
    status: u16,
    #[serde(default)]
    body: Vec<String>,
}

#[ksef_retry(
    max_attempts = 3,
    base_delay_ms = 500,
    max_delay_ms = 8000,
    jitter_ms = 300,
    deadline_ms = 8000,
    cancel = stop.cancelled()
)]
async fn streams(
    http: &reqwest::Client,
    url: &str,
    stop: &CancellationToken,
) -> Result<Vec<String>, KsefApiError> {
    let envelope: Envelope = http.get(url).send_ksef().await?.json()?;
    if envelope.status != 200 {
        return Err(KsefApiError::business(envelope.status, "the envelope reports a failure"));
    }
    Ok(envelope.body)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = StandIn::unlimited().await;
    let url = format!("{}/streams", server.url());
    let http = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(2))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;

    let listing = Fault::reply(200, &json!({"status": 200, "body": ["morning", "evening"]}));
    let scenes = [
        ("two faults, then an answer", vec![Fault::Html(503), Fault::Reset, listing], None),
        ("a failure inside a 200", vec![Fault::reply(200, &json!({"status": 500}))], None),
        ("asked to wait past the deadline", vec![Fault::TooManyRequests(60)], None),
        ("the user leaves", vec![Fault::Hang], Some(Duration::from_millis(300))),
        ("the server hangs", vec![Fault::Hang], None),
    ];
    for (scene, answers, leave_after) in scenes {
        server.script("/streams", answers);
        let stop = CancellationToken::new();
        if let Some(delay) = leave_after {
            let stop = stop.clone();
            tokio::spawn(async move {
                tokio::time::sleep(delay).await;
                stop.cancel();
            });
        }

        let start = Instant::now();
        let outcome = match streams(&http, &url, &stop).await {
            Ok(streams) => format!("{streams:?}"),
            Err(error) => format!("{error} (attempts: {})", error.attempts()),
        };
        println!("{scene}: {outcome}, after {:.1} s", start.elapsed().as_secs_f64());
    }
    Ok(())
}
