//! Sends invoices as a careful client does: never twice, and closing the session on every path.
//!
//! The stand-in takes the first invoice in and then answers 500, lets the access token expire, and
//! finds that the last invoice is a duplicate. Real KSeF also wants each invoice encrypted.

use std::time::Duration;

use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};
use retry_runtime::{
    AccessToken, Adapter, KsefApiError, KsefLimiters, KsefStatus, Operation, PollPolicy,
    ksef_retry, poll_until,
};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T, E = KsefApiError> = std::result::Result<T, E>;

#[derive(Clone)]
struct Client {
    http: reqwest::Client,
    adapter: Adapter,
    url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    reference_number: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invoice {
    reference_number: String,
    #[serde(rename = "invoiceHash")]
    hash: String,
    status: KsefStatus,
    ksef_number: Option<String>,
}

#[derive(Deserialize)]
struct Session {
    status: KsefStatus,
}

impl Client {
    async fn refresh(self) -> Result<AccessToken> {
        let request = self.http.post(format!("{}/auth/token/refresh", self.url));
        let answer: Value = self.adapter.send(request.bearer_auth(REFRESH_TOKEN)).await?.json()?;
        Ok(AccessToken::new(answer["accessToken"]["token"].as_str().unwrap_or_default()))
    }

    async fn open_session(&self) -> Result<String> {
        let form =
            json!({"formCode": {"systemCode": "FA (3)", "schemaVersion": "1-0E", "value": "FA"}});
        let request = self.http.post(format!("{}/sessions/online", self.url)).json(&form);
        Ok(self.adapter.send(request).await?.json::<Reference>()?.reference_number)
    }

    /// The write is retried only after a refusal. After a 5xx or a lost connection it may have
    /// arrived, so this looks for the invoice in the session.
    #[ksef_retry(max_attempts = 5)]
    async fn send(&self, session: &str, hash: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Listing {
            invoices: Vec<Invoice>,
        }
        let request = self.http.post(format!("{}/sessions/online/{session}/invoices", self.url));
        let answer = self.adapter.send(request.json(&json!({"invoiceHash": hash}))).await;
        let error = match answer.and_then(|answer| answer.json::<Reference>()) {
            Err(error) if error.maybe_processed() => error,
            answer => return Ok(answer?.reference_number),
        };
        println!("{hash}: it may have arrived, so looking in the session: {error}");
        // A session of over 1,000 invoices needs the `x-continuation-token` header too.
        let url = format!("{}/sessions/{session}/invoices?pageSize=1000", self.url);
        let listing =
            self.adapter.send(self.http.get(url)).await.and_then(|it| it.json::<Listing>());
        // An earlier copy that was rejected has the same hash.
        let is_it =
            |it: &Invoice| it.hash == hash && Operation::Invoice.progress(&it.status).is_ok();
        let arrived = listing.into_iter().flat_map(|listing| listing.invoices).rfind(is_it);
        // If it is not there, it may still be on its way. Keep the error, and look again later.
        arrived.map(|invoice| invoice.reference_number).ok_or(error)
    }

    async fn ksef_number(&self, session: &str, reference: &str) -> Result<String> {
        let url = format!("{}/sessions/{session}/invoices/{reference}", self.url);
        poll_until(PollPolicy::default(), || async {
            let Invoice { status, ksef_number, .. } =
                self.adapter.send(self.http.get(&url)).await?.json()?;
            Ok(Operation::Invoice.progress(&status)?.map(|()| ksef_number.unwrap_or_default()))
        })
        .await
    }

    async fn close_session(&self, session: &str) -> Result<()> {
        let url = format!("{}/sessions/online/{session}/close", self.url);
        match self.adapter.send(self.http.post(url)).await {
            // It cannot be closed: an earlier attempt has done that, or the session has failed.
            Err(error) if error.detail_code() == Some("21180") => {
                let status =
                    self.adapter.send(self.http.get(format!("{}/sessions/{session}", self.url)));
                Operation::OnlineSession
                    .progress(&status.await?.json::<Session>()?.status)
                    .map(drop)
            }
            result => result.map(drop),
        }
    }
}

async fn submit(client: &Client, session: &str, ksef: &StandIn) -> Result<()> {
    for hash in ["invoice-1", "invoice-2", "invoice-2"] {
        let reference = client.send(session, hash).await?;
        ksef.expire_token();
        match client.ksef_number(session, &reference).await {
            Ok(number) => println!("{hash}: accepted as {number}"),
            // Not a success: the original may be another document with the same number.
            Err(error) if error.detail_code() == Some("440") => {
                println!(
                    "{hash}: duplicate of {:?}; compare the two",
                    error.context().get("originalKsefNumber")
                );
            }
            // After `StillPending`, ask again later. Do not send it again.
            Err(error) => println!("{hash}: {error}"),
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let ksef = StandIn::start().await;
    // Without `connect_timeout`, a timeout while connecting counts as a write that was sent.
    let http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).build()?;
    let adapter = Adapter::ksef(ksef.url(), KsefLimiters::new().context("5213456784"))?;
    let anonymous = Client { http, adapter, url: ksef.url().to_owned() };
    let mut client = anonymous.clone();
    client.adapter = client.adapter.token_source(move || anonymous.clone().refresh());

    let session = client.open_session().await?;
    ksef.script(&format!("{session}/invoices"), [Fault::Json(500).after()]);
    ksef.script("/close", [Fault::Json(500).after()]);
    // No `?` here, so that the session is closed even if submitting fails.
    let submitted = submit(&client, &session, &ksef).await;
    submitted.and(client.close_session(&session).await)?;

    let (copies, open) = (ksef.times_received("invoice-1"), ksef.open_sessions());
    println!("Copies of invoice-1 received: {copies}. Sessions left open: {open}.");
    Ok(())
}
