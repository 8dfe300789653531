//! An accounting office's sync, on a paused clock: many firms, random 503s, and one restart when
//! half of the downloads are done. The restart drops every running request and all state in memory.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Request, Response};
use ksef_stand_in::Windows;
use rand::prelude::*;
use reqwest_retry::policies::ExponentialBackoff;
use reqwest_retry::{RetryDecision, RetryPolicy as _};
use retry_benches::governors::Governors;
use retry_runtime::{Adapter, KsefLimiters, RetryPolicy};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

const FIRMS: usize = 200;
const DOWNLOADS: usize = 100;
const ATTEMPTS: u32 = 5;
const FAULTS: f64 = 0.05;
/// KSeF's for downloads, with their windows in seconds.
const LIMITS: [(u32, u64); 3] = [(8, 1), (16, 60), (64, 3600)];
const BASE: &str = "https://ksef.test/v2";

#[derive(Clone, Copy, Debug)]
enum Contender {
    AdapterOnDisk,
    GovernorBursts,
    GovernorEven,
}

struct Server {
    windows: Vec<Mutex<Windows>>,
    arrivals: Vec<AtomicUsize>,
    rng: Mutex<StdRng>,
    refused: AtomicUsize,
}

impl Server {
    async fn download(self: Arc<Self>, firm: usize) -> http::Result<Response<String>> {
        let latency =
            || sleep(Duration::from_millis(self.rng.lock().unwrap().random_range(10..=200)));
        latency().await;
        self.arrivals[firm].fetch_add(1, Relaxed);
        let verdict = self.windows[firm].lock().unwrap().arrive();
        latency().await;
        let response = match verdict {
            Err(wait) => {
                self.refused.fetch_add(1, Relaxed);
                Response::builder().status(429).header("retry-after", wait.as_secs())
            }
            Ok(()) if self.rng.lock().unwrap().random_bool(FAULTS) => {
                Response::builder().status(503)
            }
            Ok(()) => Response::builder(),
        };
        response.body(String::new())
    }

    async fn ours(self: &Arc<Self>, firm: usize, adapter: &Adapter) -> bool {
        let server = self.clone();
        let service = adapter.layer(service_fn(move |_| server.clone().download(firm)));
        let request = Request::get(format!("{BASE}/invoices/ksef/1")).body(String::new()).unwrap();
        service.oneshot(request).await.is_ok_and(|response| response.status() == 200)
    }

    /// As reqwest-retry does it: its own backoff for a 429 or a 5xx, whatever `Retry-After` says.
    async fn peer(self: &Arc<Self>, firm: usize, governors: &Governors) -> bool {
        let policy = ExponentialBackoff::builder().build_with_max_retries(ATTEMPTS - 1);
        let mut retries = 0;
        loop {
            governors.until_ready().await;
            if self.clone().download(firm).await.unwrap().status() == 200 {
                return true;
            }
            let now = SystemTime::now();
            let RetryDecision::Retry { execute_after } = policy.should_retry(now, retries) else {
                return false;
            };
            sleep(execute_after.duration_since(now).unwrap_or_default()).await;
            retries += 1;
        }
    }
}

/// One life of the process, until `stop_after` downloads have ended. Gives how many were lost.
async fn process(
    contender: Contender,
    server: &Arc<Server>,
    folder: &Path,
    left: &mut [usize],
    stop_after: usize,
) -> usize {
    let ksef = KsefLimiters::on_disk(folder).unwrap();
    let policy = RetryPolicy::builder().max_attempts(ATTEMPTS).build().unwrap();
    let clients: Vec<_> = (0..FIRMS)
        .map(|firm| {
            let windows = LIMITS.map(|(limit, seconds)| (limit, Duration::from_secs(seconds)));
            let adapter = Adapter::ksef(BASE, ksef.context(firm.to_string())).unwrap();
            let bursts = matches!(contender, Contender::GovernorBursts);
            (adapter.policy(policy), Governors::new(windows, bursts))
        })
        .collect();
    let download = async |firm: usize| match contender {
        Contender::AdapterOnDisk => (firm, server.ours(firm, &clients[firm].0).await),
        _ => (firm, server.peer(firm, &clients[firm].1).await),
    };
    let jobs = (0..FIRMS).flat_map(|firm| std::iter::repeat_n(firm, left[firm]));
    let mut running = jobs.map(download).collect::<FuturesUnordered<_>>().take(stop_after);
    let mut lost = 0;
    while let Some((firm, has_worked)) = running.next().await {
        left[firm] -= 1;
        lost += usize::from(!has_worked);
    }
    lost
}

async fn run(contender: Contender) {
    let limits = LIMITS.map(|(limit, _)| limit.into());
    let server = Arc::new(Server {
        windows: (0..FIRMS).map(|_| Windows::new(limits).into()).collect(),
        arrivals: (0..FIRMS).map(|_| 0.into()).collect(),
        rng: StdRng::seed_from_u64(0).into(),
        refused: 0.into(),
    });
    let (folder, mut left) = (tempfile::tempdir().unwrap(), [DOWNLOADS; FIRMS]);
    let (start, real_start, mut lost) = (Instant::now(), std::time::Instant::now(), 0);
    for stop_after in [FIRMS * DOWNLOADS / 2, usize::MAX] {
        lost += process(contender, &server, folder.path(), &mut left, stop_after).await;
    }
    let most = server.arrivals.iter().map(|it| it.load(Relaxed)).max().unwrap();
    println!(
        "| {contender:?} | {:.0} | {} | {lost} | {} | {:.1?} |",
        start.elapsed().as_secs_f64(),
        server.refused.load(Relaxed),
        Windows::least_time(limits, most).as_secs(),
        real_start.elapsed(),
    );
}

fn main() {
    println!("| Contender | Seconds | 429s | Lost | Bound for the requests it sent | Real time |");
    for contender in [Contender::AdapterOnDisk, Contender::GovernorBursts, Contender::GovernorEven]
    {
        retry_benches::paused_runtime().block_on(run(contender));
    }
}
