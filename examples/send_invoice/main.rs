//! Sends invoices as a careful client does: never twice, and closing the session on every path.
//!
//! The stand-in takes the first invoice in and then answers 500, lets the access token expire, and
//! finds that the last invoice is a duplicate.

mod client;

use futures_util::future::join_all;
use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};
use retry_runtime::{ErrorKind, KsefApiError, Operation, PollPolicy, poll_until};

use client::Client;

/// Gives the invoice's reference in the session.
async fn send_once(client: &Client, session: &str, hash: &str) -> Result<String, KsefApiError> {
    match client.send(session, hash).await {
        Err(error) if error.maybe_processed() => {
            println!("{hash}: {error}\n{hash}: it may have arrived, so looking in the session");
            let sent = client.invoices(session).await?;
            let arrived = sent.into_iter().find(|invoice| invoice.invoice_hash == hash);
            // If it is not there, it may still be on its way. Keep the error, and look again later.
            arrived.map(|invoice| invoice.reference_number).ok_or(error)
        }
        result => result,
    }
}

async fn ksef_number(
    client: &Client,
    session: &str,
    reference: &str,
) -> Result<String, KsefApiError> {
    poll_until(PollPolicy::default(), || async {
        let invoice = client.invoice(session, reference).await?;
        let progress = Operation::Invoice.progress(&invoice.status)?;
        Ok(progress.map(|()| invoice.ksef_number.unwrap_or_default()))
    })
    .await
}

async fn submit(client: &Client, session: &str, ksef: &StandIn) -> Result<(), KsefApiError> {
    let mut sent = Vec::new();
    for hash in ["invoice-1", "invoice-2", "invoice-2"] {
        sent.push((hash, send_once(client, session, hash).await?));
    }

    ksef.expire_token();
    let numbers =
        join_all(sent.iter().map(|(_, reference)| ksef_number(client, session, reference)));
    for ((hash, _), number) in sent.iter().zip(numbers.await) {
        match number {
            Ok(number) => println!("{hash}: accepted as {number}"),
            // Not a success: the original may be another document with the same number.
            Err(error) if error.detail_code() == Some("440") => {
                let original = error.context().get("originalKsefNumber");
                println!(
                    "{hash}: duplicate of {}; compare the two",
                    original.map_or("?", String::as_str)
                );
            }
            Err(error) if error.kind() == ErrorKind::StillPending => {
                println!(
                    "{hash}: still being processed; ask again later, and do not send it again"
                );
            }
            Err(error) => println!("{hash}: failed: {error}"),
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ksef = StandIn::start().await;
    let client = Client::new(ksef.url(), ksef.access_token(), REFRESH_TOKEN)?;

    let session = client.open_session().await?;
    ksef.script(&format!("{session}/invoices"), [Fault::Json(500).after()]);
    ksef.script("/close", [Fault::Json(500).after()]);

    // No `?` between opening and closing.
    let submitted = submit(&client, &session, &ksef).await;
    let closed = client.close_session(&session).await;
    submitted.and(closed)?;

    println!(
        "Copies of invoice-1 received: {}. Token refreshes: {}. Sessions left open: {}.",
        ksef.times_received("invoice-1"),
        ksef.seen("/token/refresh").len(),
        ksef.open_sessions(),
    );
    Ok(())
}
