//! Lists the last 30 days' purchase invoices and downloads them, at the pace that KSeF allows.
//!
//! With no set-up it runs against a stand-in that fails now and then. For a real server:
//!
//! ```sh
//! KSEF_URL=https://api-test.ksef.mf.gov.pl/v2 KSEF_TOKEN=<access token> \
//!     cargo run --example sync_invoices --features tls
//! ```

use std::env;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{
    ContextLimiters, ErrorKind, Group, KsefApiError, KsefLimiters, RateLimits, Retry, RetryPolicy,
    SendKsef, ksef_retry,
};
use serde::Deserialize;
use serde_json::json;

/// As it might stand in the application's configuration file.
const DOWNLOAD_POLICY: &str = r#"{"maxAttempts": 6, "baseDelayMs": 250}"#;

struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    limiters: ContextLimiters,
    download_policy: RetryPolicy,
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

// Each annotated function sends one request. The loops over pages and invoices stay outside.
impl Client {
    #[ksef_retry(on_retry = report)]
    async fn rate_limits(&self) -> Result<RateLimits, KsefApiError> {
        let request = self.http.get(format!("{}/rate-limits", self.url));
        request.bearer_auth(&self.token).send_ksef().await?.json()
    }

    #[ksef_retry(
        max_attempts = 5,
        base_delay_ms = 2000,
        deadline_ms = 120_000,
        limit = self.limiters.group(Group::InvoiceMetadata),
        on_retry = report
    )]
    async fn page(&self, since: &str, page: u32) -> Result<Page, KsefApiError> {
        let url = format!("{}/invoices/query/metadata?pageSize=250&pageOffset={page}", self.url);
        let filter = json!({
            "subjectType": "Subject2",
            "dateRange": {"dateType": "PermanentStorage", "from": since},
        });
        let request = self.http.post(url).json(&filter).bearer_auth(&self.token);
        let page: Page = request.send_ksef().await?.json()?;
        if page.is_truncated {
            return Err(KsefApiError::business("QUERY_TRUNCATED", "over 10,000 invoices match"));
        }
        Ok(page)
    }

    #[ksef_retry(
        policy = self.download_policy,
        limit = self.limiters.group(Group::InvoiceDownload),
        on_retry = report
    )]
    async fn download(&self, number: &str) -> Result<String, KsefApiError> {
        let request = self.http.get(format!("{}/invoices/ksef/{number}", self.url));
        request.bearer_auth(&self.token).send_ksef().await?.text()
    }
}

fn report(error: &KsefApiError, retry: &Retry) {
    println!("  attempt {} failed, retrying in {:.1?}: {error}", retry.attempt, retry.delay);
}

async fn sync(client: &Client) -> Result<(), KsefApiError> {
    let start = Instant::now();
    client.limiters.update(&client.rate_limits().await?);

    let since = SystemTime::now() - Duration::from_secs(30 * 24 * 60 * 60);
    let since = humantime::format_rfc3339_seconds(since).to_string();
    let mut invoices = Vec::new();
    for number in 0.. {
        let page = client.page(&since, number).await?;
        invoices.extend(page.invoices);
        println!("page {}: {} invoices so far", number + 1, invoices.len());
        if !page.has_more {
            break;
        }
    }

    let mut downloads = stream::iter(&invoices)
        .map(|invoice| client.download(&invoice.ksef_number))
        .buffer_unordered(8);
    let (mut done, mut bytes) = (0, 0);
    while let Some(xml) = downloads.try_next().await? {
        (done, bytes) = (done + 1, bytes + xml.len());
        if done % invoices.len().div_ceil(10) == 0 {
            println!("downloaded {done} of {}", invoices.len());
        }
    }
    println!("Synced {done} invoices ({bytes} bytes) in {:.1?}.", start.elapsed());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let stand_in;
    let (url, token) = if let Ok(url) = env::var("KSEF_URL") {
        ensure!(
            cfg!(feature = "tls") || !url.starts_with("https:"),
            "add `--features tls` for https"
        );
        (url, env::var("KSEF_TOKEN").context("set KSEF_TOKEN to an access token")?)
    } else {
        stand_in = unreliable_stand_in().await;
        (stand_in.url().to_owned(), stand_in.access_token())
    };
    let client = Client {
        http: reqwest::Client::builder()
            .timeout(Duration::from_secs(30))
            .redirect(reqwest::redirect::Policy::none())
            .build()?,
        url: url.trim().trim_end_matches('/').to_owned(),
        token: token.trim().to_owned(),
        limiters: KsefLimiters::new().context("5213456784"),
        download_policy: serde_json::from_str(DOWNLOAD_POLICY)?,
    };

    let Err(error) = sync(&client).await else {
        return Ok(ExitCode::SUCCESS);
    };
    match (error.kind(), error.detail_code()) {
        (ErrorKind::RateLimited, _) => {
            let wait = error.retry_after().unwrap_or_default();
            eprintln!("KSeF's limit is used up. Run again in {} s.", wait.as_secs());
        }
        (ErrorKind::Auth, _) => eprintln!("Log in again: {error}"),
        (_, Some("QUERY_TRUNCATED")) => eprintln!("Too many invoices. Narrow the dates."),
        _ => eprintln!("Gave up after {} attempts: {error}", error.attempts()),
    }
    Ok(ExitCode::FAILURE)
}

async fn unreliable_stand_in() -> StandIn {
    let ksef = StandIn::start().await;
    ksef.set_invoices(300);
    // Far above the default of 16 a minute, so that the run takes seconds.
    ksef.set_limits("invoiceDownload", [80, 1600, 6400]);
    ksef.script("/metadata", [Fault::Json(503)]);
    ksef.script(
        "/ksef/",
        [Fault::Html(502), Fault::Reset, Fault::CutOff(200), Fault::TooManyRequests(1)],
    );
    ksef
}
