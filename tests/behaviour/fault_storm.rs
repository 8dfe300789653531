//! Many writes through every fault, judged by the server's own count.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use futures_util::{StreamExt, stream};
use ksef_stand_in::{Fault, StandIn};
use rand::prelude::*;
use retry_runtime::{ErrorKind, RetryPolicy, SendKsef, ksef_retry, with_http_retry};
use serde_json::{Value, json};

use crate::Result;
use crate::support::{ClosedPort, client_for};

fn writes() -> usize {
    crate::support::soak(300, 2400)
}

struct Storm {
    ksef: StandIn,
    closed: ClosedPort,
    http: reqwest::Client,
    session: String,
}

/// One invoice, and the faults in store for it.
struct Write {
    hash: String,
    refused_connections: AtomicU32,
    refusals: usize,
    last: Option<Fault>,
}

impl Storm {
    async fn send(&self, write: &Write) -> Result {
        let is_down =
            write
                .refused_connections
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1));
        let base = if is_down.is_ok() { self.closed.url() } else { self.ksef.url().to_owned() };
        let url = format!("{base}/sessions/online/{}/invoices?{}", self.session, write.hash);
        self.http.post(url).json(&json!({"invoiceHash": write.hash})).send_ksef().await.map(drop)
    }

    #[ksef_retry(max_attempts = 6, base_delay_ms = 1, attempt_timeout_ms = 1500)]
    async fn flat(&self, write: &Write) -> Result {
        self.send(write).await
    }

    #[ksef_retry(base_delay_ms = 1)]
    async fn nested(&self, write: &Write) -> Result {
        self.flat(write).await?;
        // One of these in three fails, after the write has succeeded.
        self.http.get(format!("{}/rate-limits", self.ksef.url())).send_ksef().await.map(drop)
    }

    async fn run(&self, number: usize, write: &Write) -> Result {
        let policy = RetryPolicy::builder()
            .max_attempts(6)
            .base_delay_ms(1)
            .attempt_timeout_ms(1500)
            .build()
            .unwrap();
        match number % 4 {
            0 => self.flat(write).await,
            1 => self.nested(write).await,
            2 => with_http_retry(|| self.send(write), policy).await,
            _ => with_http_retry(|| self.nested(write), policy).await,
        }
    }

    fn plan(&self, number: usize, rng: &mut StdRng) -> Write {
        let faults = [
            Fault::Json(500),
            Fault::Html(502),
            Fault::Hang,
            Fault::Reset,
            Fault::CutOff(202),
            Fault::CutOff(503),
            Fault::redirect(303, "/v2/refusing"),
            Fault::redirect(307, "/v2/refusing"),
            Fault::redirect(302, &self.closed.url()),
        ];
        let last = faults.choose(rng).cloned().filter(|_| rng.random_bool(0.7));
        let last = last.map(|fault| if rng.random() { fault.after() } else { fault });
        let (hash, refusals) = (format!("invoice-{number:04}"), rng.random_range(0..3));
        self.ksef.script(
            &hash,
            vec![Some(Fault::TooManyRequests(0)); refusals].into_iter().chain([last.clone()]),
        );
        Write { hash, refused_connections: rng.random_range(0..3).into(), refusals, last }
    }

    fn judge(&self, write: &Write, result: Result) {
        let Write { hash, refusals, last, .. } = write;
        let received = self.ksef.times_received(hash);
        assert!(received <= 1, "{hash} was applied {received} times after {last:?}");
        // On an overloaded machine the attempt timeout can strike anywhere, and rightly ends the call.
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
            assert!(self.ksef.seen(hash).len() <= refusals + 1, "{hash}");
        } else {
            assert_eq!(
                self.ksef.seen(hash).len(),
                refusals + 1,
                "{hash}: each refusal is retried, and nothing else"
            );
            assert_eq!(received == 1, matches!(last, None | Some(Fault::After(_))), "{hash}");
        }
        match result {
            Ok(()) => assert_eq!(received, 1, "{hash}"),
            Err(error) => assert!(error.maybe_processed(), "{hash}: {error:?} after {last:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_write_is_applied_twice() {
    let ksef = StandIn::unlimited().await;
    let http = client_for(&ksef);
    let opened: Value = http
        .post(format!("{}/sessions/online", ksef.url()))
        .send_ksef()
        .await
        .unwrap()
        .json()
        .unwrap();
    let session = opened["referenceNumber"].as_str().unwrap().to_owned();
    ksef.script("/refusing", vec![Fault::TooManyRequests(0); 10 * writes()]);
    ksef.script(
        "/rate-limits",
        [Some(Fault::Json(503)), None, None].into_iter().cycle().take(writes()),
    );
    let storm = Arc::new(Storm { ksef, closed: ClosedPort::new(), http, session });

    let mut rng = StdRng::seed_from_u64(2027);
    let pairs = (0..writes()).step_by(2).map(|number| {
        let (storm, a, b) =
            (storm.clone(), storm.plan(number, &mut rng), storm.plan(number + 1, &mut rng));
        tokio::spawn(async move {
            let (first, second) = tokio::join!(storm.run(number, &a), storm.run(number + 1, &b));
            storm.judge(&a, first);
            storm.judge(&b, second);
        })
    });
    stream::iter(pairs).buffer_unordered(48).for_each(|judged| async { judged.unwrap() }).await;

    let applied = (0..writes())
        .filter(|number| storm.ksef.times_received(&format!("invoice-{number:04}")) == 1);
    assert!(applied.count() > writes() / 2);
}
