//! Limits and waits through an adapter, in simulation.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use ksef_stand_in::Windows;
use rand::prelude::*;
use retry_runtime::{AccessToken, Adapter, Group, KsefLimiters, RetryPolicy, ksef_retry};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::model::{Answer, BASE, Model, answer, plain_adapter, token_of};
use crate::support::{ms, once, rows, secs};

const TOKEN_LIFE: Duration = secs(15 * 60);
const DOWNLOADS: [i64; 3] = [8, 16, 64];

/// KSeF for many firms, each known by its token.
struct Ksef {
    rng: StdRng,
    share_of_faults: f64,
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

#[ksef_retry(max_attempts = 6)]
async fn sync(model: &Model, adapter: &Adapter) -> Result<Vec<Bytes>> {
    for page in 0..4 {
        let url = format!("{BASE}/invoices/query/metadata?pageOffset={page}");
        model.send(adapter, "POST", &url, Bytes::new()).await?;
    }
    try_join_all(
        (0..100).map(async |number| model.get(adapter, &format!("/invoices/ksef/{number}")).await),
    )
    .await
}

/// Gives the time that 200 firms take, and the server's counts of 429s and stale tokens.
async fn simulate(share_of_faults: f64) -> (Duration, u32, u32) {
    let (rng, tokens, windows) = (StdRng::seed_from_u64(2027), HashMap::new(), HashMap::new());
    let ksef = Arc::new(Mutex::new(Ksef {
        rng,
        share_of_faults,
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
    let (limiters, start) = (KsefLimiters::new(), Instant::now());
    let firms = (0..200).map(|firm: u32| {
        let (model, anonymous) =
            (model.clone(), Adapter::ksef(BASE, limiters.context(firm.to_string())).unwrap());
        let login = (
            model.clone(),
            anonymous.clone().policy(RetryPolicy::builder().max_attempts(6).build().unwrap()),
        );
        let adapter = anonymous.token_source(move || {
            let (model, anonymous) = login.clone();
            async move {
                let url = format!("{BASE}/auth/token/refresh?{firm}");
                let token = model.send(&anonymous, "POST", &url, Bytes::new()).await?;
                Ok(AccessToken::new(String::from_utf8_lossy(&token)).valid_for(TOKEN_LIFE))
            }
        });
        tokio::spawn(async move { sync(&model, &adapter).await })
    });
    let expected: Vec<_> = (0..100).map(|number| format!("/v2/invoices/ksef/{number}")).collect();
    for invoices in join_all(firms.collect::<Vec<_>>()).await {
        assert_eq!(invoices.unwrap().unwrap(), expected);
    }
    let ksef = ksef.lock().unwrap();
    (start.elapsed(), ksef.over_limit, ksef.stale_tokens)
}

#[tokio::test(start_paused = true)]
async fn two_hundred_firms_finish_close_to_the_legal_bound() {
    let (took, over_limit, stale_tokens) = simulate(0.0).await;
    assert_eq!((over_limit, stale_tokens), (0, 0));
    assert!(took <= Windows::least_time(DOWNLOADS, 100).mul_f64(1.02), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn with_faults_they_still_lose_nothing() {
    let (_, over_limit, stale_tokens) = simulate(0.05).await;
    assert_eq!((over_limit, stale_tokens), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn every_route_takes_its_own_limiter() {
    let table: Vec<_> = rows(include_str!("../data/endpoints.tsv")).collect();
    let unknown = vec!["GET", "/unknown", "other"];
    for row in table.iter().chain([&unknown]) {
        let (limiters, model) = (KsefLimiters::new().context("a"), Model::scripted([429]));
        let adapter =
            Adapter::ksef("http://gateway.test/ksef/", limiters.clone()).unwrap().policy(once());
        let url = format!("http://gateway.test/ksef{}?a=b", row[1].replace(['{', '}'], ""));
        model.send(&adapter, row[0], &url, Bytes::new()).await.unwrap_err();
        for other in table.iter().chain([&unknown]) {
            let limiter = limiters.route(other[0], other[1]);
            let is_blocked =
                tokio::task::coop::unconstrained(limiter.acquire()).now_or_never().is_none();
            assert_eq!(
                is_blocked,
                other == row || (other[2] == row[2] && row[2] != "other"),
                "{row:?} {other:?}"
            );
            sleep(ms(1)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_never_sent_spends_no_slot() {
    #[ksef_retry]
    async fn cached(model: &Model, adapter: &Adapter, is_on_disk: bool) -> Result<Bytes> {
        let download = model.get(adapter, "/invoices/ksef/1");
        if is_on_disk { Ok(Bytes::new()) } else { download.await }
    }
    let (limiters, model) = (KsefLimiters::new().context("a"), Model::scripted([]));
    let adapter = Adapter::ksef(BASE, limiters.clone()).unwrap();
    let no_token =
        adapter.clone().token_source(async || Err(retry_runtime::KsefApiError::auth("no")));
    for _ in 0..64 {
        cached(&model, &adapter, true).await.unwrap();
        cached(&model, &no_token, false).await.unwrap_err();
    }
    let start = Instant::now();
    for _ in 0..8 {
        drop(limiters.group(Group::InvoiceDownload).acquire().await);
    }
    assert_eq!((start.elapsed(), model.arrivals().len()), (Duration::ZERO, 0));
}

#[tokio::test(start_paused = true)]
async fn recorded_schedules_match_without_a_limiter() {
    for row in rows(include_str!("../data/schedules.tsv")) {
        let number = |at: usize| row[at].parse::<u64>().unwrap();
        let builder =
            RetryPolicy::builder().max_attempts(row[0].parse().unwrap()).base_delay_ms(number(1));
        let policy = builder.max_delay_ms(number(2)).max_retry_after_ms(number(3)).build().unwrap();
        let (answers, next) = (row[4].split(' ').collect::<Vec<_>>(), AtomicU32::new(0));
        let model = Model::new(move |_| {
            std::future::ready(
                match answers.get(next.fetch_add(1, Ordering::Relaxed) as usize).copied() {
                    None | Some("ok") => answer(200, None),
                    Some("network") => Err(std::io::ErrorKind::ConnectionReset.into()),
                    Some(text) => answer(
                        text[..3].parse().unwrap(),
                        text.get(4..).map(|it| it.parse().unwrap()),
                    ),
                },
            )
        });
        let result = model.get(&plain_adapter().policy(policy), "/").await;
        let status = result
            .err()
            .map(|error| error.status_code().map_or("net".to_owned(), |it| it.to_string()));
        assert!(row[5].starts_with(status.as_deref().unwrap_or("ok")), "{row:?}");

        let (arrivals, ranges) = (model.arrivals(), row[6].split_whitespace());
        assert_eq!(arrivals.len(), ranges.clone().count() + 1, "{row:?}");
        for (pair, range) in arrivals.windows(2).zip(ranges) {
            let (low, high) = range.split_once("..").unwrap();
            assert!(
                (low.parse().unwrap()..=high.parse().unwrap())
                    .contains(&(pair[1].at - pair[0].at).as_millis()),
                "{row:?}"
            );
        }
    }
}
