//! Many writes through every fault, judged by the server's own count.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use ksef_stand_in::Fault;
use rand::prelude::*;
use retry_runtime::{RetryPolicy, ksef_retry};
use serde_json::{Value, json};

use crate::clients::{Setup, Via};
use crate::later::Later;
use crate::support::ClosedPort;
use crate::{Result, through_every_client};

fn writes() -> usize {
    crate::support::soak(250, 2000)
}

through_every_client!(no_write_is_applied_twice);

async fn send(setup: &Setup, session: &str, hash: &str) -> Result {
    let url = setup.url(&format!("/sessions/online/{session}/invoices?{hash}"));
    setup.client.post(url, &json!({"invoiceHash": hash})).await.map(drop)
}

#[ksef_retry(max_attempts = 6, base_delay_ms = 1, attempt_timeout_ms = 1000)]
async fn send_in_a_call(setup: &Setup, session: &str, hash: &str) -> Result {
    send(setup, session, hash).await?;
    setup.client.get(setup.url("/rate-limits")).await.map(drop)
}

async fn no_write_is_applied_twice(via: Via) {
    storm(Setup::start(via).await, true).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nor_under_a_later_middleware_or_layer_that_waits_fails_and_rewrites() {
    for via in [Via::Middleware, Via::Tower] {
        let mut setup = Setup::start(via).await;
        setup.client.later = Later::at_random("invoice-");
        storm(setup, false).await;
    }
}

async fn storm(mut setup: Setup, must_half_arrive: bool) {
    let (via, closed) = (setup.client.via, ClosedPort::new());
    let policy = RetryPolicy::builder().max_attempts(6).base_delay_ms(1).attempt_timeout_ms(1000);
    setup.client = setup.client.with(|adapter| adapter.policy(policy.build().unwrap()));
    let opened: Value = serde_json::from_slice(&setup.write().await.unwrap()).unwrap();
    let (setup, session) = (Arc::new(setup), opened["referenceNumber"].as_str().unwrap());
    setup.ksef.script("/refusing", vec![Fault::TooManyRequests(0); writes()]);
    setup
        .ksef
        .script("/rate-limits", [Some(Fault::Json(503)), None].into_iter().cycle().take(writes()));

    let faults = [
        Fault::Json(500),
        Fault::Html(502),
        Fault::Html(408),
        Fault::Hang,
        Fault::Reset,
        Fault::CutOff(202),
        Fault::CutOff(503),
        Fault::redirect(303, "/v2/refusing"),
        Fault::redirect(307, "/v2/refusing"),
        Fault::redirect(302, &closed.url()),
    ];
    let mut rng = StdRng::seed_from_u64(2027);
    let sends = (0..writes()).map(|number| {
        let last = faults.choose(&mut rng).cloned().filter(|_| rng.random_bool(0.7));
        let last = last.map(|fault| if rng.random() { fault.after() } else { fault });
        let (hash, refusals) = (format!("invoice-{number:04}"), rng.random_range(0..3));
        let unauthorised = Some(Fault::Json(401)).filter(|_| number % 50 == 0);
        let refused = unauthorised.into_iter().chain(vec![Fault::TooManyRequests(0); refusals]);
        let script: Vec<_> = refused.map(Some).chain([last]).collect();
        setup.ksef.script(&hash, script.clone());
        let (setup, session) = (setup.clone(), session.to_owned());
        tokio::spawn(async move {
            let result = match number % 2 {
                0 => send(&setup, &session, &hash).await,
                _ => send_in_a_call(&setup, &session, &hash).await,
            };
            let applied = setup.ksef.times_received(&hash);
            assert!(applied <= 1 && setup.seen(&hash) <= script.len(), "{hash} after {script:?}");
            // A middleware or a layer gives the bare response, which cannot say this.
            let can_tell = matches!(via, Via::Reqwest013 | Via::Reqwest012);
            match result {
                Ok(()) => assert_eq!(applied, 1, "{hash}"),
                Err(error) => assert!(error.maybe_processed() || !can_tell, "{hash}: {error:?}"),
            }
            applied
        })
    });
    let applied: Vec<_> =
        stream::iter(sends).buffer_unordered(128).map(Result::unwrap).collect().await;
    assert!(applied.iter().sum::<usize>() > writes() / if must_half_arrive { 2 } else { 4 });
}
