use std::time::Duration;

use proptest::prelude::*;
use retry_runtime::{ErrorKind, KsefApiError, RetryPolicy, ksef_retry, with_http_retry};
use serde_json::json;
use tokio::time::Instant;

use crate::Result;
use crate::support::{Flaky, on_paused_clock, rows, seeded, status, too_many};

fn answer(text: &str) -> Option<KsefApiError> {
    match text.split_once(':') {
        Some((_, seconds)) => Some(too_many(seconds.parse().unwrap())),
        None if text == "ok" => None,
        None if text == "network" => Some(KsefApiError::network("connection lost")),
        None => Some(status(text.parse().unwrap())),
    }
}

#[ksef_retry(policy = policy)]
async fn by_attribute(flaky: &Flaky, policy: RetryPolicy) -> Result {
    flaky.hit()
}

#[ksef_retry]
async fn by_default(flaky: &Flaky) -> Result {
    flaky.hit()
}

#[tokio::test(start_paused = true)]
async fn recorded_schedules_match() {
    let mut checked = 0;
    for row in rows(include_str!("../data/schedules.tsv")) {
        let number = |at: usize| row[at].parse::<u64>().unwrap();
        let builder =
            RetryPolicy::builder().max_attempts(row[0].parse().unwrap()).base_delay_ms(number(1));
        let policy = builder.max_delay_ms(number(2)).max_retry_after_ms(number(3)).build().unwrap();

        for interface in 0..2 + u8::from(policy == RetryPolicy::default()) {
            let (flaky, start) =
                (Flaky::with(row[4].split(' ').filter_map(answer)), Instant::now());
            let result = match interface {
                0 => with_http_retry(|| flaky.call(), policy).await,
                1 => by_attribute(&flaky, policy).await,
                _ => by_default(&flaky).await,
            };
            let summary =
                |error: KsefApiError| (error.kind(), error.status_code(), error.retry_after());
            assert_eq!(result.err().map(summary), answer(row[5]).map(summary), "{row:?}");

            let (waits, ranges) = (flaky.waits_ms(), row[6].split_whitespace());
            assert_eq!(waits.len(), ranges.clone().count(), "{row:?}");
            assert_eq!(start.elapsed().as_millis(), waits.iter().sum::<u128>(), "{row:?}");
            for (wait, range) in waits.iter().zip(ranges) {
                let (low, high) = range.split_once("..").unwrap();
                assert!(
                    (low.parse().unwrap()..=high.parse().unwrap()).contains(wait),
                    "{wait} in {row:?}"
                );
            }
            checked += 1;
        }
    }
    assert!(checked > 240);
}

#[tokio::test(start_paused = true)]
async fn jitter_covers_its_whole_range() {
    let mut waits = std::collections::BTreeSet::new();
    for _ in 0..200 {
        let flaky = Flaky::failing(1);
        by_attribute(&flaky, RetryPolicy::builder().base_delay_ms(30).build().unwrap())
            .await
            .unwrap();
        waits.extend(flaky.waits_ms());
    }
    assert_eq!(waits, [30, 31, 32, 33].into());
}

fn millis() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..3000_u64, 2 => 0..=0x7fff_ffff_u64, 1 => Just(0x7fff_ffff), 1 => any::<u64>()]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn no_policy_panics_and_waits_stay_in_bounds(
        attempts in 0..80_u32,
        (base, max, cap, jitter) in (millis(), millis(), millis(), millis()),
        full: bool,
        retry_after in proptest::option::weighted(0.3, prop_oneof![millis().prop_map(Duration::from_millis), Just(Duration::MAX)]),
    ) {
        let jitter = if full { 0 } else { jitter };
        let builder = RetryPolicy::builder().max_attempts(attempts).base_delay_ms(base).max_delay_ms(max);
        let built = builder.max_retry_after_ms(cap).jitter_ms(jitter).full_jitter(full).build();
        prop_assert_eq!(built.is_ok(), attempts > 0 && base <= max && max.max(cap).max(jitter) <= 0x7fff_ffff);
        let Ok(policy) = built else { return Ok(()) };

        let error = retry_after.into_iter().fold(status(503), KsefApiError::with_retry_after);
        let mut retries = Vec::new();
        let call = with_http_retry(|| async { Result::<()>::Err(error.clone()) }, policy);
        let last = on_paused_clock(call.on_retry(|_, retry| retries.push(*retry))).unwrap_err();
        prop_assert_eq!((last.attempts(), retries.len() + 1), (attempts, attempts as usize));
        let [base, max, cap, jitter] = [base, max, cap, jitter].map(u128::from);
        for retry in retries {
            let backoff = base << (retry.attempt - 1);
            let range = match retry_after.map(|wait| wait.as_millis().min(cap).max(base)) {
                Some(wait) if full => wait..=wait + backoff.min(max),
                Some(wait) => wait..=wait,
                None if full => 0..=backoff.min(max),
                None => backoff.min(max)..=(backoff + jitter).min(max),
            };
            prop_assert!(range.contains(&retry.delay.as_millis()), "{retry:?} is outside {range:?}");
        }
    }
}

#[test]
fn the_builder_draws_each_line_in_the_right_place() {
    const IN_A_CONSTANT: RetryPolicy = match RetryPolicy::builder().max_attempts(3).build() {
        Ok(policy) => policy,
        Err(error) => panic!("{}", error.message()),
    };
    assert_eq!(IN_A_CONSTANT, RetryPolicy::default());
    let new = RetryPolicy::builder();
    let pairs = [
        (new.deadline_ms(1001), new.deadline_ms(1000), "`deadline_ms` leaves no time"),
        (
            new.deadline_ms(5).max_attempts(1),
            new.deadline_ms(0).max_attempts(1),
            "`deadline_ms` of 0",
        ),
        (
            new.deadline_ms(5).full_jitter(true),
            new.deadline_ms(1 << 31),
            "`deadline_ms` is too large",
        ),
        (new.attempt_timeout_ms(1), new.attempt_timeout_ms(0), "`attempt_timeout_ms` of 0"),
        (
            new.attempt_timeout_ms((1 << 31) - 1),
            new.attempt_timeout_ms(1 << 31),
            "`attempt_timeout_ms` is too",
        ),
        (
            new.deadline_ms(2000).attempt_timeout_ms(2000),
            new.deadline_ms(2000).attempt_timeout_ms(2001),
            "never fire",
        ),
        (new.base_delay_ms(10_000), new.base_delay_ms(10_001), "`base_delay_ms` is above"),
        (new.max_delay_ms(1000), new.max_delay_ms(999), "`max_delay_ms` is below"),
        (new.full_jitter(true).jitter_ms(0), new.full_jitter(true).jitter_ms(1), "no effect"),
    ];
    for (good, bad, message) in pairs {
        assert!(good.build().is_ok(), "{good:?}");
        let error = bad.build().unwrap_err();
        assert!(
            error.message().contains(message) && error.to_string() == error.message(),
            "{bad:?}"
        );
    }
}

#[test]
fn policies_deserialize_in_either_case_under_the_same_rules() {
    let parse = serde_json::from_value::<RetryPolicy>;
    let builder = RetryPolicy::builder()
        .max_attempts(5)
        .base_delay_ms(20)
        .max_delay_ms(30)
        .max_retry_after_ms(40);
    let expected =
        builder.full_jitter(true).deadline_ms(60).attempt_timeout_ms(50).build().unwrap();
    let camel = json!({"maxAttempts": 5, "baseDelayMs": 20, "maxDelayMs": 30, "maxRetryAfterMs": 40,
        "jitterMs": null, "fullJitter": true, "deadlineMs": 60, "attemptTimeoutMs": 50});
    assert_eq!(parse(camel).unwrap(), expected);
    for policy in [expected, RetryPolicy::default()] {
        assert_eq!(parse(serde_json::to_value(policy).unwrap()).unwrap(), policy);
    }
    assert_eq!(parse(json!({"max_attempts": 3})).unwrap(), RetryPolicy::default());
    assert!(parse(json!({"maxAtempts": 5})).unwrap_err().to_string().contains("maxAtempts"));
    assert!(parse(json!({"max_attempts": 0})).unwrap_err().to_string().contains("1 or more"));
}

#[tokio::test(start_paused = true)]
async fn the_function_takes_retry_codes_and_can_be_spawned() {
    let flaky =
        std::sync::Arc::new(Flaky::with([status(400).with_detail_code(21165), status(400)]));
    let operation = move || std::future::ready(flaky.hit());
    let call = with_http_retry(operation, RetryPolicy::default()).retry_codes([21165]);
    let error = tokio::spawn(call).await.unwrap().unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::Client, 2));
}
