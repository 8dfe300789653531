//! Numbers as people and servers write them.

use retry_runtime::{Group, KsefStatus, PollPolicy, Quota, RateLimits, RetryPolicy};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

fn problem<T: DeserializeOwned>(value: Value) -> String {
    from_value::<T>(value).err().unwrap().to_string()
}

#[test]
fn a_number_may_have_a_point_or_quotes() {
    for five in [json!(5), json!(5.0), json!("5"), json!(" 5.0\r")] {
        let policy = json!({"max_attempts": five, "jitterMs": five, "full_jitter": "False"});
        let expected = RetryPolicy::builder().max_attempts(5).jitter_ms(5).build().unwrap();
        assert_eq!(from_value::<RetryPolicy>(policy).unwrap(), expected);

        let quota = json!({"perSecond": five, "per_hour": "-1"});
        assert_eq!(from_value::<Quota>(quota).unwrap(), Quota::new().per_second(5));

        let expected = PollPolicy::builder().interval_ms(5).build().unwrap();
        assert_eq!(from_value::<PollPolicy>(json!({"intervalMs": five})).unwrap(), expected);

        let limits = json!({"invoiceDownload": {"perSecond": 1, "perMinute": 2, "perHour": five}});
        let expected = Quota::new().per_second(1).per_minute(2).per_hour(5);
        assert_eq!(
            from_value::<RateLimits>(limits).unwrap().get(Group::InvoiceDownload),
            Some(&expected)
        );

        assert_eq!(from_value::<KsefStatus>(json!({"code": five})).unwrap().code, 5);
    }
}

#[test]
fn what_is_wrong_is_named_by_its_key() {
    for bad in [json!("2s"), json!(2.5), json!(""), json!("inf"), json!([2]), json!(true)] {
        let problems = [
            (problem::<RetryPolicy>(json!({"baseDelayMs": bad})), "`base_delay_ms` must be"),
            (problem::<Quota>(json!({"per_minute": bad})), "`per_minute` must be"),
            (problem::<PollPolicy>(json!({"deadline_ms": bad})), "`deadline_ms` must be"),
            (problem::<RateLimits>(json!({"other": {"perHour": bad}})), "`other.perHour` is not"),
            (problem::<KsefStatus>(json!({"code": bad})), "`code` is not a number"),
        ];
        for (problem, expected) in problems {
            assert!(problem.contains(expected), "{problem}");
        }
    }
    assert!(problem::<RetryPolicy>(json!({"max_attempts": -1})).contains("`max_attempts`"));
    assert!(problem::<RetryPolicy>(json!({"full_jitter": "perhaps"})).contains("true or false"));
    for body in [json!({}), json!({"limits": {"other": {"perHour": 1}}}), json!({"other": {}})] {
        assert!(problem::<RateLimits>(body).contains("no known group"));
    }
}

#[test]
fn a_poll_policy_survives_a_round_trip_and_is_checked() {
    let named = PollPolicy::builder().max_interval_ms(2000).deadline_ms(9000).name("upo");
    for policy in [PollPolicy::default(), named.build().unwrap()] {
        assert_eq!(from_value::<PollPolicy>(json!(policy)).unwrap(), policy);
    }
    assert!(problem::<PollPolicy>(json!({"interval_ms": 0})).contains("`interval_ms`"));
    assert!(problem::<PollPolicy>(json!({"intervalMS": 5})).contains("intervalMS"));
}

#[test]
fn the_factor_is_read_in_any_spelling_and_checked() {
    let expected = RetryPolicy::builder().backoff_factor(3.0).build().unwrap();
    for text in [
        r#"{"backoff_factor": 3}"#,
        r#"{"backoffFactor": " 3.0"}"#,
        &serde_json::to_string(&expected).unwrap(),
    ] {
        assert_eq!(serde_json::from_str::<RetryPolicy>(text).unwrap(), expected);
    }
    for bad in ["0.99", "10.5", r#""NaN""#, r#""1,5""#] {
        let error = serde_json::from_str::<RetryPolicy>(&format!(r#"{{"backoffFactor": {bad}}}"#));
        assert!(error.unwrap_err().to_string().contains("`backoff_factor`"), "{bad}");
    }
}

/// Stored data must stay readable by later releases, so do not change the sample.
#[test]
fn a_policy_that_version_0_2_stored_in_a_binary_format_is_read() {
    let stored = [1, 3, 1, 232, 7, 1, 144, 78, 1, 176, 234, 1, 1, 100, 1, 0, 0, 0, 42];
    assert_eq!(postcard::from_bytes(&stored), Ok((RetryPolicy::default(), 42_u8)));

    let gentle = RetryPolicy::builder().backoff_factor(1.1).build().unwrap();
    assert_eq!(
        postcard::from_bytes(postcard::to_slice(&gentle, &mut [0; 64]).unwrap()),
        Ok(gentle)
    );
}
