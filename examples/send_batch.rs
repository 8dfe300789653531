//! Sends a batch in one annotated function: open it, upload its parts to storage, close it.
//!
//! Storage is on another port and refuses any access token. One part meets a 503, and the answer to
//! the close is lost. Each goes again by itself, and the batch is opened once.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{AccessToken, Adapter, KsefApiError, KsefLimiters, ksef_retry};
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

    let uploads = batch.part_upload_requests.iter().map(|upload| {
        // A clone of `Bytes` copies nothing.
        let put = http.put(&upload.url).body(parts[upload.ordinal_number - 1].clone());
        adapter.send(upload.headers.iter().fold(put, |put, (name, value)| put.header(name, value)))
    });
    try_join_all(uploads).await?;

    match adapter
        .send(http.post(format!("{url}/sessions/batch/{}/close", batch.reference_number)))
        .await
    {
        // 21180 means that the batch is closed: an earlier attempt worked, but its answer was lost.
        Err(error) if error.detail_code() != Some("21180") => Err(error),
        _ => Ok(batch.reference_number),
    }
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
    let http = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;

    let parts = [b'a', b'b', b'c'].map(|byte| Bytes::from(vec![byte; 1 << 20]));
    println!("Sent {}.", send_batch(&http, &adapter, ksef.url(), &parts).await?);
    println!(
        "Uploads: {}. Batches submitted: {}.",
        ksef.seen("/blobs/").len(),
        ksef.submitted_batches()
    );
    Ok(())
}
