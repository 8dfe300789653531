//! A job for cron: saves each new purchase invoice as `<ksefNumber>.xml`, at the pace that KSeF
//! allows. It can fail or be killed at any moment, and the next run goes on from there.
//!
//! With no set-up it runs against a stand-in that fails now and then. For a real server:
//!
//! ```sh
//! KSEF_URL=https://api-test.ksef.mf.gov.pl/v2 KSEF_DIR=invoices KSEF_REFRESH_TOKEN=<token> \
//!     cargo run --example sync_invoices --features tls
//! ```
//!
//! `KSEF_TOKEN` takes an access token instead, which lasts about 15 minutes. Without `KSEF_DIR`
//! nothing is kept.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind::NotFound, Write};
use std::path::PathBuf;
use std::{env, future};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};
use retry_runtime::{
    AccessToken, Adapter, Breaker, ContextLimiters, KsefApiError, KsefLimiters, ksef_retry,
};
use serde::Deserialize;
use serde_json::{Value, json};

const FIRST_RUN: SignedDuration = SignedDuration::from_hours(30 * 24);
/// One query may span three months.
const LONGEST_RANGE: SignedDuration = SignedDuration::from_hours(80 * 24);

#[derive(Clone)]
struct Job {
    http: reqwest::Client,
    adapter: Adapter,
    limiters: ContextLimiters,
    url: String,
    folder: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    invoices: Vec<Invoice>,
    has_more: bool,
    is_truncated: bool,
    /// Only what lies before this is complete.
    permanent_storage_hwm_date: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invoice {
    ksef_number: String,
    permanent_storage_date: Timestamp,
}

impl Job {
    /// The file `mark` holds the time before which every invoice is saved.
    async fn sync(&self) -> anyhow::Result<()> {
        let mut from = match fs::read_to_string(self.folder.join("mark")) {
            Err(error) if error.kind() == NotFound => Timestamp::now() - FIRST_RUN,
            text => text?.trim().parse().context("the file `mark` holds no time")?,
        };
        self.save("mark", from.to_string().as_bytes())?;
        let (mut offset, mut saved, mut failed) = (0, 0, BTreeSet::new());
        loop {
            // The limits in force differ between day and night.
            let limits =
                self.adapter.send(self.http.get(format!("{}/rate-limits", self.url))).await?;
            self.limiters.update(&limits.json()?);
            let to = Some(from + LONGEST_RANGE).filter(|&to| to < Timestamp::now());
            let page = self.list(from, to, offset).await?;
            saved += self.save_new(&page, &limits.json()?, &mut failed).await?;

            // Going on from the last date, and not by page, also gets past a query that is cut.
            let (complete, has_more) =
                (page.permanent_storage_hwm_date, page.has_more || page.is_truncated);
            let range_end = to.filter(|&to| complete.is_none_or(|it| it >= to));
            (from, offset) = match page.invoices.last().map(|it| it.permanent_storage_date) {
                _ if !has_more => (range_end.or(complete).unwrap_or(from), 0),
                Some(last) if last > from => (last, 0),
                Some(_) if !page.is_truncated => (from, offset + 1),
                _ => bail!("the query does not get past {from}"),
            };
            if let Some(complete) = complete.filter(|_| failed.is_empty()) {
                self.save("mark", from.min(complete).to_string().as_bytes())?;
            }
            if !has_more && range_end.is_none() {
                println!("Synced {saved} invoices.");
                ensure!(failed.is_empty(), "the next run will try again for {failed:?}");
                return Ok(());
            }
        }
    }

    #[ksef_retry(max_attempts = 5, base_delay_ms = 500)]
    async fn list(
        &self,
        from: Timestamp,
        to: Option<Timestamp>,
        offset: u32,
    ) -> Result<Page, KsefApiError> {
        let mut range = json!({"dateType": "PermanentStorage", "from": from, "restrictToPermanentStorageHwmDate": true});
        if let Some(to) = to {
            range["to"] = json!(to);
        }
        let url = format!(
            "{}/invoices/query/metadata?sortOrder=Asc&pageSize=250&pageOffset={offset}",
            self.url
        );
        let filter = json!({"subjectType": "Subject2", "dateRange": range});
        self.adapter.send(self.http.post(url).json(&filter)).await?.json()
    }

    /// Gives how many it saved. An invoice that cannot be had does not hold up the others.
    async fn save_new(
        &self,
        page: &Page,
        limits: &Value,
        failed: &mut BTreeSet<String>,
    ) -> anyhow::Result<usize> {
        let numbers = page.invoices.iter().map(|invoice| invoice.ksef_number.clone());
        let (mut new, odd): (BTreeSet<_>, BTreeSet<_>) = numbers.partition(|it| is_a_file_name(it));
        failed.extend(odd);
        new.retain(|it| !failed.contains(it) && !self.folder.join(format!("{it}.xml")).exists());
        let time = least_time(&limits["invoiceDownload"], new.len());
        let more = if page.has_more { " More pages follow." } else { "" };
        println!("{} new invoices, which take {time:#} or more under the limits.{more}", new.len());

        let downloads =
            stream::iter(&new).map(async |number| (number, self.download(number).await));
        let (mut downloads, mut saved) = (downloads.buffer_unordered(8), 0);
        while let Some((number, result)) = downloads.next().await {
            match result {
                Ok(xml) => {
                    self.save(&format!("{number}.xml"), &xml)?;
                    saved += 1;
                    println!("{saved} of {}: {number}", new.len());
                }
                Err(error) if error.status_code() == Some(401) => return Err(error.into()),
                Err(error) => {
                    eprintln!("{number}: {error}");
                    failed.insert(number.clone());
                }
            }
        }
        Ok(saved)
    }

    /// 21165 means that a listed invoice is not available yet.
    #[ksef_retry(max_attempts = 5, base_delay_ms = 500, retry_codes = [21165])]
    async fn download(&self, number: &str) -> Result<bytes::Bytes, KsefApiError> {
        let request = self.http.get(format!("{}/invoices/ksef/{number}", self.url));
        Ok(self.adapter.send(request).await?.into_bytes())
    }

    /// The file appears whole or not at all.
    fn save(&self, name: &str, content: &[u8]) -> anyhow::Result<()> {
        let draft = self.folder.join("draft");
        let written =
            File::create(&draft).and_then(|mut file| file.write_all(content).and(file.sync_all()));
        written
            .and_then(|()| fs::rename(draft, self.folder.join(name)))
            .with_context(|| format!("cannot save {name}"))
    }

    async fn refresh(self, refresh_token: String) -> Result<AccessToken, KsefApiError> {
        let request = self.http.post(format!("{}/auth/token/refresh", self.url));
        let answer: Value = self.adapter.send(request.bearer_auth(refresh_token)).await?.json()?;
        let [token, end] = ["token", "validUntil"].map(|key| answer["accessToken"][key].as_str());
        let token = AccessToken::new(token.unwrap_or_default());
        let left =
            end.and_then(|end| Timestamp::now().duration_until(end.parse().ok()?).try_into().ok());
        Ok(left.into_iter().fold(token, AccessToken::valid_for))
    }
}

/// A number from the server must not be able to name a path.
fn is_a_file_name(number: &str) -> bool {
    (1..=64).contains(&number.len())
        && number.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
}

/// Each time that a window is full, the rest wait for its length.
fn least_time(limits: &Value, requests: usize) -> SignedDuration {
    let after_first = i64::try_from(requests.saturating_sub(1)).unwrap_or(0);
    let windows = [("perSecond", 1), ("perMinute", 60), ("perHour", 3600)].into_iter();
    let waits = windows.filter_map(|(key, seconds)| {
        Some(after_first / limits[key].as_i64().filter(|&it| it > 0)? * seconds)
    });
    SignedDuration::from_secs(waits.max().unwrap_or(0))
}

/// # Errors
///
/// If an invoice is missing at the end.
#[tokio::main]
pub async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().without_time().init();
    let setting =
        |name| env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let (stand_in, scratch);
    let (url, refresh_token) = if let Some(url) = setting("KSEF_URL") {
        ensure!(
            cfg!(feature = "tls") || !url.starts_with("https:"),
            "add `--features tls` for https"
        );
        (url.trim_end_matches('/').to_owned(), setting("KSEF_REFRESH_TOKEN"))
    } else {
        stand_in = unreliable_stand_in().await;
        (stand_in.url().to_owned(), Some(REFRESH_TOKEN.to_owned()))
    };
    let folder = if let Some(folder) = setting("KSEF_DIR") {
        PathBuf::from(folder)
    } else {
        println!("KSEF_DIR is not set, so nothing is kept.");
        scratch = tempfile::tempdir()?;
        scratch.path().to_owned()
    };

    let ksef = KsefLimiters::on_disk(folder.join("limits"))?;
    // A run can outlast the interval at which cron starts it.
    let lock = File::create(folder.join("lock"))?;
    lock.try_lock().context("another run is using the folder")?;
    // The folder serves one firm, so any name does for its context.
    let limiters = ksef.context("own");
    // The breaker ends a run during an outage, which would otherwise use up the limits.
    let adapter =
        Adapter::ksef(&url, limiters.clone())?.breaker(Breaker::new().failure_threshold(40));
    let anonymous =
        Job { http: reqwest::Client::new(), adapter: adapter.clone(), limiters, url, folder };
    let mut job = anonymous.clone();
    job.adapter = match (refresh_token, setting("KSEF_TOKEN")) {
        (Some(token), _) => adapter.token_source(move || anonymous.clone().refresh(token.clone())),
        (_, Some(token)) => {
            adapter.token_source(move || future::ready(Ok(AccessToken::new(&token))))
        }
        _ => bail!("set KSEF_REFRESH_TOKEN or KSEF_TOKEN"),
    };
    let result = job.sync().await;
    ksef.flush().await;
    result
}

async fn unreliable_stand_in() -> StandIn {
    let ksef = StandIn::start().await;
    ksef.set_invoices(300);
    // Far above the default of 16 a minute, so that the run takes seconds.
    ksef.set_limits("invoiceDownload", [80, 1600, 6400]);
    ksef.script("/metadata", [None, Some(Fault::Json(503))]);
    let not_yet = Fault::exception(400, 21165, "Faktura nie jest jeszcze dostępna.");
    ksef.script("/ksef/", [Fault::Html(502), Fault::Reset, Fault::CutOff(200), not_yet]);
    ksef
}
