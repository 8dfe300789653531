//! An accounting office's sync, in simulation.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use ksef_stand_in::Windows;
use rand::prelude::*;
use retry_runtime::{AccessToken, Adapter, KsefLimiters, RetryPolicy, ksef_retry};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::model::{Answer, BASE, Model, answer, token_of};
use crate::support::{counting_polls, ms, secs};

const TOKEN_LIFE: Duration = secs(15 * 60);
const DOWNLOADS: [i64; 3] = [8, 16, 64];

/// KSeF for many firms, each known by its token.
struct Ksef {
    rng: StdRng,
    share_of_faults: f64,
    /// The refresh route answers 503 for 15 s of every ten minutes.
    has_outages: bool,
    start: Instant,
    tokens: HashMap<String, (String, Instant)>,
    windows: HashMap<(String, &'static str), Windows>,
    over_limit: u32,
    stale_tokens: u32,
}

impl Ksef {
    fn serve(&mut self, request: &http::Request<http_body_util::Full<Bytes>>) -> Answer {
        let (path, token) = (request.uri().path(), token_of(request));
        let (firm, group, limits) = if path.ends_with("/refresh") {
            (String::new(), "anonymous", [60, -1, -1])
        } else {
            let (firm, expires) = self.tokens[&token.unwrap()].clone();
            if expires <= Instant::now() {
                self.stale_tokens += 1;
                return answer(401, None);
            }
            if path.ends_with("/metadata") {
                (firm, "metadata", [8, 16, 20])
            } else {
                (firm, "download", DOWNLOADS)
            }
        };
        let windows = self.windows.entry((firm, group)).or_insert_with(|| Windows::new(limits));
        if let Err(wait) = windows.arrive() {
            self.over_limit += 1;
            return answer(429, Some(wait.as_secs()));
        }
        if self.has_outages && group == "anonymous" && self.start.elapsed().as_secs() % 600 < 15 {
            return answer(503, None);
        }
        if self.rng.random_bool(self.share_of_faults) {
            return if self.rng.random() {
                answer(503, None)
            } else {
                Err(std::io::ErrorKind::ConnectionReset.into())
            };
        }
        let mut body = path.to_owned();
        if group == "anonymous" {
            body = format!("token-{}", self.tokens.len());
            let firm = request.uri().query().unwrap().to_owned();
            self.tokens.insert(body.clone(), (firm, Instant::now() + TOKEN_LIFE));
        }
        Ok(http::Response::new(body.into()))
    }
}

#[ksef_retry(max_attempts = 8)]
async fn sync(model: &Model, adapter: &Adapter, polls: &AtomicU64) -> Result<Vec<Bytes>> {
    for page in 0..4 {
        let url = format!("{BASE}/invoices/query/metadata?pageOffset={page}");
        model.send(adapter, "POST", &url, Bytes::new()).await?;
    }
    try_join_all((0..100).map(async |number| {
        counting_polls(polls, model.get(adapter, &format!("/invoices/ksef/{number}"))).await
    }))
    .await
}

/// Another process, which holds the folder's lock for 2 s of every minute.
async fn stall(folder: &Path) -> ! {
    loop {
        let lock = File::open(folder.join("lock")).unwrap();
        let is_held = lock.try_lock().is_ok();
        sleep(if is_held { secs(2) } else { ms(1) }).await;
        drop(lock);
        sleep(secs(58)).await;
    }
}

/// Checks that nothing is lost, with no 429 and no stale token. Gives the time, and the number of
/// polls of the downloads and refreshes as a measure of the work.
async fn simulate(firms: u32, is_troubled: bool, folder: Option<&Path>) -> (Duration, u64) {
    let (rng, tokens, windows) = (StdRng::seed_from_u64(2027), HashMap::new(), HashMap::new());
    let ksef = Arc::new(Mutex::new(Ksef {
        rng,
        share_of_faults: if is_troubled { 0.05 } else { 0.0 },
        has_outages: is_troubled,
        start: Instant::now(),
        tokens,
        windows,
        over_limit: 0,
        stale_tokens: 0,
    }));
    let server = ksef.clone();
    let model = Model::new(move |request| {
        let server = server.clone();
        async move {
            let latency = || sleep(ms(server.lock().unwrap().rng.random_range(10..=200)));
            latency().await;
            let answer = server.lock().unwrap().serve(&request);
            latency().await;
            answer
        }
    });
    let (in_memory, start, polls) =
        (KsefLimiters::new(), Instant::now(), Arc::<AtomicU64>::default());
    let firms = (0..firms).map(|firm| {
        let limiters = folder.map_or(in_memory.clone(), |it| KsefLimiters::on_disk(it).unwrap());
        let (model, anonymous) =
            (model.clone(), Adapter::ksef(BASE, limiters.context(firm.to_string())).unwrap());
        let login = (
            model.clone(),
            anonymous.clone().policy(RetryPolicy::builder().max_attempts(8).build().unwrap()),
            polls.clone(),
        );
        let adapter = anonymous.token_source(move || {
            let (model, anonymous, polls) = login.clone();
            async move {
                let url = format!("{BASE}/auth/token/refresh?{firm}");
                let token =
                    counting_polls(&polls, model.send(&anonymous, "POST", &url, Bytes::new()))
                        .await?;
                Ok(AccessToken::new(String::from_utf8_lossy(&token)).valid_for(TOKEN_LIFE))
            }
        });
        let polls = polls.clone();
        tokio::spawn(async move { sync(&model, &adapter, &polls).await })
    });
    let expected: Vec<_> = (0..100).map(|number| format!("/v2/invoices/ksef/{number}")).collect();
    let all = join_all(firms.collect::<Vec<_>>());
    let all = match folder {
        Some(folder) => tokio::select! { all = all => all, _ = stall(folder) => unreachable!() },
        None => all.await,
    };
    for invoices in all {
        assert_eq!(invoices.unwrap().unwrap(), expected);
    }
    let ksef = ksef.lock().unwrap();
    assert_eq!((ksef.over_limit, ksef.stale_tokens), (0, 0));
    (start.elapsed(), polls.load(Relaxed))
}

#[tokio::test(start_paused = true)]
async fn two_hundred_firms_finish_close_to_the_legal_bound() {
    let (took, _) = simulate(200, false, None).await;
    assert!(took <= Windows::least_time(DOWNLOADS, 100).mul_f64(1.02), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn through_faults_outages_and_stalls_ten_times_the_firms_cost_ten_times_the_work() {
    let most = crate::support::soak(20, 2000);
    for is_on_disk in [false, true] {
        let mut work = Vec::new();
        for firms in [most / 10, most] {
            let folder = tempfile::tempdir().unwrap();
            work.push(simulate(firms, true, is_on_disk.then(|| folder.path())).await.1);
        }
        println!("on disk: {is_on_disk}, polls: {work:?}");
        assert!(work[1] <= 13 * work[0], "{work:?}");
    }
}
