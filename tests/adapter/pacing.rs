//! Limits and waits through an adapter.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use retry_runtime::{Adapter, Group, KsefLimiters, RetryPolicy, ksef_retry};
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::model::{BASE, Model, answer, plain_adapter};
use crate::support::{ms, once, rows};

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
