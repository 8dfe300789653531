//! The ways in which a server asks for a wait, and what clients make of it.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use retry_runtime::{RetryPolicy, with_http_retry};

use crate::support::{Flaky, decode, ms, secs, too_many};

/// Unix time 1,798,761,600.
const DATE: (&str, &str) = ("date", "Fri, 01 Jan 2027 00:00:00 GMT");

#[test]
fn a_429_may_give_its_wait_in_other_headers_or_as_a_unix_time() {
    let cases = [
        ("retry-after-ms", "1500", 1500),
        ("ratelimit-reset", "20", 20_000),
        ("x-ratelimit-reset", "20.5", 20_500),
        ("x-ratelimit-reset", "1798761620", 20_000),
        ("x-ratelimit-reset", "1798761620000", 20_000),
        ("retry-after", "1798761620", 20_000),
        ("retry-after", "1798761500", 0),
        ("retry-after", "1700000000", 0),
        ("retry-after", "86400", 86_400_000),
    ];
    for (name, value, wait) in cases {
        assert_eq!(
            decode(429, &[DATE, (name, value)], "").retry_after(),
            Some(ms(wait)),
            "{value}"
        );
    }
    let both = [("x-ratelimit-reset", "20"), ("retry-after", "3")];
    assert_eq!(decode(429, &both, "").retry_after(), Some(secs(3)));
    assert_eq!(decode(503, &both[..1], "").retry_after(), None);

    let soon = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 600).to_string();
    let wait = decode(429, &[("retry-after", &soon)], "").retry_after().unwrap();
    assert!(wait > secs(300) && wait <= secs(600), "{wait:?}");
}

#[test]
fn only_a_window_that_has_run_out_is_waited_for() {
    let cases = [
        ("3500", "0", Some(3500)),
        ("3500", "4990", None),
        ("3500", "many", Some(3500)),
        ("1, 1419704", "0, 1000", Some(1)),
        ("1, 1419704", "0, 0", Some(1_419_704)),
    ];
    for (reset, remaining, wait) in cases {
        let headers = [("x-ratelimit-reset", reset), ("x-ratelimit-remaining", remaining)];
        assert_eq!(decode(429, &headers, "").retry_after(), wait.map(secs), "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn full_jitter_spreads_clients_after_the_wait_that_they_were_told() {
    let policy = RetryPolicy::builder().full_jitter(true).build().unwrap();
    let mut waits = BTreeSet::new();
    for _ in 0..200 {
        let flaky = Flaky::with([too_many(5)]);
        with_http_retry(|| flaky.call(), policy).await.unwrap();
        waits.extend(flaky.waits_ms());
    }
    assert!(
        waits.len() > 100 && waits.iter().all(|wait| (5000..=6000).contains(wait)),
        "{waits:?}"
    );
}

#[test]
fn the_drafts_header_gives_the_wait_of_the_window_that_ran_out() {
    let cases = [
        (r#""hour";r=0;t=20"#, Some(20)),
        (r#""day"; r=5; t=80000, "a,b";t=20;r=0;pk=:YQ==:, "second";r=0;t=1"#, Some(20)),
        (r#""hour";r=3;t=20"#, None),
        (r#""hour";r=0"#, None),
        ("limit=10, remaining=0, reset=20", Some(20)),
        ("Limit=10,Remaining=0,Reset=20", Some(20)),
        ("limit=10, remaining=4, reset=20", None),
        ("limit=10, remaining=0, reset=soon", None),
    ];
    for (value, wait) in cases {
        assert_eq!(
            decode(429, &[("ratelimit", value)], "").retry_after(),
            wait.map(secs),
            "{value}"
        );
        assert_eq!(decode(503, &[("ratelimit", value)], "").retry_after(), None);
    }
    let both = [("ratelimit", "reset=20"), ("retry-after", "3")];
    assert_eq!(decode(429, &both, "").retry_after(), Some(secs(3)));
}
