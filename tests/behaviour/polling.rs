use std::cell::Cell;
use std::future::pending;

use retry_runtime::{
    Breaker, Classify, ErrorKind, KsefStatus, Limiter, Operation, PollPolicy, Progress, Quota,
    RetryPolicy, ksef_retry, poll_until, with_http_retry,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::support::{Flaky, once, secs, status, too_many};

/// Pending until the check has been made `checks` times.
async fn done_after(checks: usize, flaky: &Flaky) -> Result<Progress<usize>> {
    flaky.call().await?;
    Ok(if flaky.attempts() >= checks { Progress::Done(checks) } else { Progress::Pending })
}

fn whole_seconds(flaky: &Flaky) -> Vec<u128> {
    flaky.waits_ms().iter().map(|wait| wait / 1000).collect()
}

#[tokio::test(start_paused = true)]
async fn the_interval_grows_through_errors_and_obeys_retry_after_in_full() {
    let flaky = Flaky::with([status(503), too_many(300), too_many(1)]);
    assert_eq!(poll_until(PollPolicy::default(), || done_after(8, &flaky)).await.unwrap(), 8);
    assert_eq!(whole_seconds(&flaky), [1, 300, 4, 8, 16, 30, 30]);
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_or_a_failed_write_ends_it() {
    let flaky = Flaky::with([status(404)]);
    assert_eq!(
        poll_until(PollPolicy::default(), || done_after(9, &flaky))
            .await
            .unwrap_err()
            .status_code(),
        Some(404)
    );
    let flaky = Flaky::failing(1);
    let write = || with_http_retry(|| done_after(9, &flaky), once()).idempotent(false);
    assert_eq!(
        poll_until(PollPolicy::default(), write).await.unwrap_err().status_code(),
        Some(503)
    );
}

#[tokio::test(start_paused = true)]
async fn it_rides_out_what_inner_calls_give_up_on() {
    #[ksef_retry(deadline_ms = 5000, breaker = breaker, limit = limiter)]
    async fn check(
        flaky: &Flaky,
        hangs: &Cell<bool>,
        breaker: &Breaker,
        limiter: &Limiter,
    ) -> Result<Progress<usize>> {
        if hangs.take() {
            limiter.block_for(secs(60));
            pending::<()>().await;
        }
        done_after(1, flaky).await
    }
    let (flaky, hangs, breaker, limiter) =
        (Flaky::failing(5), Cell::new(true), Breaker::new(), Limiter::new(Quota::new()));
    poll_until(PollPolicy::default(), || check(&flaky, &hangs, &breaker, &limiter)).await.unwrap();
    assert_eq!(flaky.attempts(), 6);
}

#[tokio::test(start_paused = true)]
async fn its_deadline_gives_still_pending() {
    let policy = PollPolicy::builder()
        .interval_ms(2000)
        .max_interval_ms(2000)
        .deadline_ms(9000)
        .build()
        .unwrap();
    let ended = async |check: &dyn Fn() -> Result<Progress<()>>, takes| {
        let start = Instant::now();
        let slow = || async {
            sleep(secs(takes)).await;
            check()
        };
        let error = poll_until(policy, slow).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.classify().is_transient()),
            (ErrorKind::StillPending, false)
        );
        (error.attempts(), error.retry_after(), start.elapsed().as_secs())
    };
    assert_eq!(ended(&|| Ok(Progress::Pending), 0).await, (5, None, 8));
    assert_eq!(ended(&|| Ok(Progress::Pending), 99).await, (1, None, 9));
    assert_eq!(ended(&|| Err(too_many(60)), 0).await, (1, Some(secs(60)), 0));

    let (flaky, hurried) =
        (Flaky::failing(0), RetryPolicy::builder().deadline_ms(5000).build().unwrap());
    let inside_a_call =
        with_http_retry(|| poll_until(PollPolicy::default(), || done_after(99, &flaky)), hurried);
    assert_eq!(
        (inside_a_call.await.unwrap_err().kind(), flaky.attempts()),
        (ErrorKind::StillPending, 4)
    );
}

#[test]
fn a_poll_policy_is_checked() {
    let new = PollPolicy::builder();
    for (bad, named) in [
        (new.interval_ms(0), "interval_ms"),
        (new.max_interval_ms(999), "max_interval_ms"),
        (new.interval_ms(u64::MAX), "interval_ms"),
        (new.deadline_ms(0), "deadline_ms"),
    ] {
        assert!(bad.build().unwrap_err().to_string().contains(named));
    }
    assert!(new.interval_ms(2_000_000_000).build().is_ok());
}

#[test]
fn every_status_code_gives_the_stated_result() {
    type Codes = &'static [i32];
    let table: [(Operation, Codes, Codes, Codes); 7] = [
        (Operation::Auth, &[100], &[415, 425, 450, 460, 470, 480, 500], &[550]),
        (Operation::OnlineSession, &[100, 170], &[415, 440, 445], &[]),
        (Operation::BatchSession, &[100, 150], &[405, 415, 420, 430, 435, 440, 445, 500], &[]),
        (Operation::Invoice, &[100, 150], &[405, 410, 415, 430, 435, 440, 450, 500], &[550]),
        (Operation::Export, &[100], &[415, 420, 500], &[210, 550]),
        (Operation::Permissions, &[100], &[400, 410, 420, 430, 440, 450, 500], &[550]),
        (Operation::Enrolment, &[100], &[400, 500], &[550]),
    ];
    for (operation, pending, failed, anew) in table {
        let progress = |code| operation.progress(&KsefStatus::new(code, "words"));
        assert_eq!(progress(200).unwrap(), Progress::Done(()));
        assert!(
            pending.iter().chain(&[199]).all(|&code| progress(code).unwrap() == Progress::Pending)
        );
        for &code in failed.iter().chain(anew).chain(&[-1, 0, 99, 201, 429, 503, 21405]) {
            let error = progress(code).unwrap_err();
            let expected = match operation {
                Operation::Auth => (ErrorKind::Auth, "AUTH_FAILED".to_owned()),
                _ => (ErrorKind::Business, code.to_string()),
            };
            assert_eq!((error.kind(), error.detail_code().unwrap().to_owned()), expected);
            assert_eq!(
                (error.status_code(), error.classify().is_transient(), error.message()),
                (None, false, "words")
            );
            assert_eq!(
                operation.should_submit_anew(&KsefStatus::new(code, "")),
                anew.contains(&code)
            );
        }
    }
}

#[test]
fn a_status_keeps_its_details_and_extensions() {
    let parse = serde_json::from_value::<KsefStatus>;
    let status = json!({"code": "440", "details": ["Duplikat"], "extensions": {"originalKsefNumber": "K-1", "n": 2, "none": null}});
    let error = Operation::Invoice.progress(&parse(status).unwrap()).unwrap_err();
    assert_eq!(error.details(), ["Duplikat"]);
    assert_eq!(json!(error.context()), json!({"originalKsefNumber": "K-1", "n": "2"}));
    assert_eq!(
        parse(json!({"code": 100, "description": null, "details": null})).unwrap(),
        KsefStatus::new(100, "")
    );
    assert!(parse(json!({"description": "?"})).unwrap_err().to_string().contains("code"));
}

#[tokio::test(start_paused = true)]
async fn the_last_interval_is_cut_short_for_a_check_near_the_deadline() {
    let (policy, start) =
        (PollPolicy::builder().deadline_ms(60_000).build().unwrap(), Instant::now());
    let check = || async {
        Result::<_>::Ok(if start.elapsed() > secs(58) {
            Progress::Done(())
        } else {
            Progress::Pending
        })
    };
    poll_until(policy, check).await.unwrap();
    assert_eq!(start.elapsed(), secs(59));
}

#[tokio::test(start_paused = true)]
async fn an_error_after_a_write_in_the_check_says_so() {
    let flaky = Flaky::failing(0);
    let check = || async {
        with_http_retry(|| flaky.call(), once()).idempotent(false).await?;
        Result::<Progress<()>>::Err(too_many(1))
    };
    assert!(poll_until(PollPolicy::default(), check).await.unwrap_err().maybe_processed());
    assert_eq!(flaky.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_check_is_made_if_it_fits_and_the_last_failure_is_kept() {
    let policy = PollPolicy::builder().interval_ms(5000).deadline_ms(9000).build().unwrap();
    let error = || status(503).with_request_id("id-7");
    let flaky = Flaky::with([error(), error(), error()]);
    let error = poll_until(policy, || async { flaky.hit().map(Progress::Done) }).await.unwrap_err();
    assert_eq!((error.kind(), flaky.waits_ms()), (ErrorKind::StillPending, vec![5000]));
    assert_eq!(error.message(), "the last check failed: server error: scripted");
    assert_eq!((error.request_id(), error.attempts()), (Some("id-7"), 2));
}

#[tokio::test(start_paused = true)]
async fn a_permanent_error_counts_the_checks_before_it() {
    let flaky = Flaky::with([503, 503, 503, 404].map(status));
    let polled = poll_until(PollPolicy::default(), || async { flaky.hit().map(Progress::Done) });
    assert_eq!(polled.await.unwrap_err().attempts(), 4);
}
