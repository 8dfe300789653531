//! Lists the last 30 days' purchase invoices and downloads them, at the pace that KSeF allows.
//!
//! With no set-up it runs against a stand-in that fails now and then. For a real server:
//!
//! ```sh
//! KSEF_URL=https://api-test.ksef.mf.gov.pl/v2 KSEF_TOKEN=<access token> \
//!     cargo run --example sync_invoices --features tls
//! ```

use std::env;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{AccessToken, Adapter, KsefApiError, KsefLimiters, ksef_retry};
use serde::Deserialize;
use serde_json::json;

struct Client {
    http: reqwest::Client,
    adapter: Adapter,
    url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    invoices: Vec<Invoice>,
    has_more: bool,
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invoice {
    ksef_number: String,
}

impl Client {
    /// A page that fails is retried by itself, and the loop goes on from there.
    #[ksef_retry(max_attempts = 5, base_delay_ms = 500)]
    async fn list(&self, since: &str) -> Result<Vec<Invoice>, KsefApiError> {
        let range = json!({"dateType": "PermanentStorage", "from": since});
        let filter = json!({"subjectType": "Subject2", "dateRange": range});
        let mut invoices = Vec::new();
        for offset in 0.. {
            let url =
                format!("{}/invoices/query/metadata?pageSize=250&pageOffset={offset}", self.url);
            let page: Page = self.adapter.send(self.http.post(url).json(&filter)).await?.json()?;
            if page.is_truncated {
                return Err(KsefApiError::business("QUERY_TRUNCATED", "narrow the dates"));
            }
            invoices.extend(page.invoices);
            println!("page {}: {} invoices so far", offset + 1, invoices.len());
            if !page.has_more {
                break;
            }
        }
        Ok(invoices)
    }

    #[ksef_retry(max_attempts = 5, base_delay_ms = 500)]
    async fn download(&self, number: &str) -> Result<String, KsefApiError> {
        self.adapter
            .send(self.http.get(format!("{}/invoices/ksef/{number}", self.url)))
            .await?
            .text()
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().without_time().init();
    let stand_in;
    let (url, token) = if let Ok(url) = env::var("KSEF_URL") {
        ensure!(
            cfg!(feature = "tls") || !url.starts_with("https:"),
            "add `--features tls` for https"
        );
        (
            url.trim().trim_end_matches('/').to_owned(),
            env::var("KSEF_TOKEN").context("set KSEF_TOKEN")?,
        )
    } else {
        stand_in = unreliable_stand_in().await;
        (stand_in.url().to_owned(), stand_in.access_token())
    };

    // A job that cron starts should use `KsefLimiters::on_disk`, which remembers earlier runs.
    let limiters = KsefLimiters::new().context("5213456784");
    let token = AccessToken::new(token);
    let adapter = Adapter::ksef(&url, limiters.clone())?
        .token_source(move || std::future::ready(Ok(token.clone())));
    let http = reqwest::Client::builder()
        .connect_timeout(Duration::from_secs(10))
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    limiters.update(&adapter.send(http.get(format!("{url}/rate-limits"))).await?.json()?);
    let client = Client { http, adapter, url };

    let since = SystemTime::now() - Duration::from_secs(30 * 24 * 60 * 60);
    let invoices = client.list(&humantime::format_rfc3339_seconds(since).to_string()).await?;
    let downloads = stream::iter(&invoices).map(|invoice| client.download(&invoice.ksef_number));
    let documents: Vec<String> = downloads.buffer_unordered(8).try_collect().await?;
    println!("Synced {} invoices.", documents.len());
    Ok(())
}

async fn unreliable_stand_in() -> StandIn {
    let ksef = StandIn::start().await;
    ksef.set_invoices(300);
    // Far above the default of 16 a minute, so that the run takes seconds.
    ksef.set_limits("invoiceDownload", [80, 1600, 6400]);
    ksef.script("pageOffset=1", [Fault::Json(503)]);
    ksef.script(
        "/ksef/",
        [Fault::Html(502), Fault::Reset, Fault::CutOff(200), Fault::TooManyRequests(1)],
    );
    ksef
}
