//! Sends a batch in one annotated function: open it, upload its parts to storage, close it, and
//! wait for the verdict.
//!
//! Storage is on another port and refuses any access token. One part meets a 503, and the answer to
//! the close is lost. Each goes again by itself, and the batch is opened once. A second batch is
//! rejected after it was closed.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    AccessToken, Adapter, KsefApiError, KsefLimiters, KsefStatus, Operation, PollPolicy,
    ksef_retry, poll_until,
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch {
    reference_number: String,
    part_upload_requests: Vec<Upload>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Upload {
    ordinal_number: usize,
    url: String,
    headers: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Session {
    status: KsefStatus,
}

/// The links last 20 minutes for each part, so a silent server must leave time for a retry.
const PART_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Real KSeF also wants the parts encrypted, and their hashes.
#[ksef_retry(max_attempts = 5, base_delay_ms = 500)]
async fn send_batch(
    http: &reqwest::Client,
    adapter: &Adapter,
    url: &str,
    parts: &[Bytes],
) -> Result<String, KsefApiError> {
    let listed = (1..)
        .zip(parts)
        .map(|(number, part)| json!({"ordinalNumber": number, "fileSize": part.len()}));
    let file = json!({"batchFile": {"fileParts": listed.collect::<Value>()}});
    let batch: Batch =
        adapter.send(http.post(format!("{url}/sessions/batch")).json(&file)).await?.json()?;

    for (upload, number) in batch.part_upload_requests.iter().map(|it| (it, it.ordinal_number)) {
        let part = number.checked_sub(1).and_then(|at| parts.get(at));
        let part = part.ok_or_else(|| KsefApiError::business(number, "there is no such part"))?;
        // A clone of `Bytes` copies nothing.
        let put = http.put(&upload.url).body(part.clone()).timeout(PART_TIMEOUT);
        adapter
            .send(upload.headers.iter().fold(put, |put, (name, value)| put.header(name, value)))
            .await?;
    }

    let reference = batch.reference_number;
    match adapter.send(http.post(format!("{url}/sessions/batch/{reference}/close"))).await {
        // 21180 comes if an earlier attempt has closed it, but also if it has failed. Its status tells.
        Err(error) if error.detail_code() != Some("21180") => return Err(error),
        _ => println!("Waiting for the verdict on {reference}."),
    }
    let check = || async {
        let session: Session =
            adapter.send(http.get(format!("{url}/sessions/{reference}"))).await?.json()?;
        Operation::BatchSession.progress(&session.status)
    };
    poll_until(PollPolicy::default(), check).await?;
    Ok(reference)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().without_time().init();
    let ksef = StandIn::start().await;
    ksef.script("/blobs/", [Fault::storage(503, "ServerBusy", "The server is busy.")]);
    ksef.script("/close", [Fault::Reset.after()]);

    let token = AccessToken::new(ksef.access_token());
    let adapter = Adapter::ksef(ksef.url(), KsefLimiters::new().context("5213456784"))?
        .token_source(move || std::future::ready(Ok(token.clone())));
    let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).build()?;

    let parts = [b'a', b'b', b'c'].map(|byte| Bytes::from(vec![byte; 1 << 20]));
    println!("Accepted: {}.", send_batch(&http, &adapter, ksef.url(), &parts).await?);
    println!(
        "Uploads: {}. Batches submitted: {}.",
        ksef.seen("/blobs/").len(),
        ksef.submitted_batches()
    );

    ksef.reject_batches(445);
    if let Err(error) = send_batch(&http, &adapter, ksef.url(), &parts).await {
        println!("Rejected: {error}");
    }
    Ok(())
}
