use std::time::Duration;

use ksef_stand_in::{Fault, StandIn};
use proptest::prelude::*;
use reqwest::StatusCode;
use reqwest::header::{HeaderMap, HeaderValue, RETRY_AFTER};
use retry_runtime::{Classify, ErrorKind, KsefApiError, SendKsef};
use serde_json::{Value, json};

use crate::support::{client_for, ms, secs, seeded};

fn decode(status: u16, body: impl AsRef<[u8]>) -> KsefApiError {
    KsefApiError::from_response(
        StatusCode::from_u16(status).unwrap(),
        &HeaderMap::new(),
        body.as_ref(),
    )
}

fn retry_after(values: &[&str]) -> Option<Duration> {
    let headers = values.iter().map(|value| (RETRY_AFTER, value.parse().unwrap())).collect();
    KsefApiError::from_response(StatusCode::TOO_MANY_REQUESTS, &headers, b"").retry_after()
}

#[tokio::test]
async fn every_recorded_response_decodes_over_a_socket() {
    let ksef = StandIn::unlimited().await;
    for line in include_str!("../data/responses.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let headers = case["headers"].as_object().unwrap().iter();
        let headers = headers
            .map(|(name, value)| (name.clone(), value.as_str().unwrap().to_owned()))
            .collect();
        let status = case["status"].as_u64().unwrap().try_into().unwrap();
        ksef.script("/", [Fault::Reply(status, headers, case["body"].as_str().unwrap().into())]);

        let error = client_for(&ksef).get(ksef.url()).send_ksef().await.unwrap_err();
        assert_eq!(error.status_code(), Some(status));
        for (key, expected) in case["expect"].as_object().unwrap() {
            let part = expected.as_str().unwrap_or_default();
            let holds = match key.as_str() {
                "kind" => format!("{:?}", error.kind()) == part,
                "retried" => *expected == error.classify().is_transient(),
                "detail_code" => error.detail_code() == Some(part),
                "request_id" => error.request_id() == Some(part),
                "retry_after_ms" => error.retry_after() == expected.as_u64().map(ms),
                "message_has" => error.message().contains(part),
                "message_lacks" => !error.message().contains(part),
                "details_have" => error.details().iter().any(|detail| detail.contains(part)),
                _ => panic!("unknown check {key}"),
            };
            assert!(holds, "{}: {key} should be {expected} in {error:?}", case["name"]);
        }
    }
}

#[test]
fn retry_after_as_servers_write_it() {
    assert_eq!(retry_after(&[" 007 "]), Some(secs(7)));
    assert_eq!(retry_after(&["5", "9"]), Some(secs(9)));
    assert_eq!(retry_after(&["9, 5"]), Some(secs(9)));
    assert_eq!(retry_after(&["99999999999999999999999999999"]), Some(Duration::MAX));
    assert_eq!(retry_after(&["Sunday, 06-Nov-94 08:49:37 GMT"]), Some(Duration::ZERO));
    assert!(retry_after(&["Fri, 31 Dec 9999 23:59:59 GMT"]) > Some(secs(1 << 30)));
    for unreadable in ["", "soon", "inf", "NaN", "Thu, 99 Oct 2026"] {
        assert_eq!(retry_after(&[unreadable]), None, "{unreadable}");
    }
}

#[test]
fn bodies_as_servers_write_them() {
    let summary =
        |error: KsefApiError| (error.detail_code().map(str::to_owned), error.message().to_owned());
    let bodies: [&[u8]; 5] = [
        b"\xef\xbb\xbf\r\n{\"errors\": [{\"code\": 7, \"description\": \"bad\"}]}\r\n",
        br#"{"errors": {"code": "7", "description": " bad "}, "status": null}"#,
        br#"{"error": {"code": 7, "message": "bad"}}"#,
        br#"{"exception": {"exceptionDetailList": [null, {"exceptionCode": "7"}]}, "message": "bad"}"#,
        b"{\"reasonCode\": 7, \"error\": \"bad\", \"latin2\": \"\xb3\"}",
    ];
    for body in bodies {
        assert_eq!(
            summary(decode(400, body)),
            (Some("7".into()), "bad".into()),
            "{}",
            body.escape_ascii()
        );
    }
}

#[test]
fn only_a_403_or_a_success_can_be_the_firewall() {
    let page = "\n<!DOCTYPE html><script src=\"/_Incapsula_Resource\"></script>";
    let kinds = [200, 403, 404, 429, 502].map(|status| decode(status, page).kind());
    assert_eq!(
        kinds,
        [
            ErrorKind::Firewall,
            ErrorKind::Firewall,
            ErrorKind::Client,
            ErrorKind::RateLimited,
            ErrorKind::Server
        ]
    );
    assert_eq!(
        decode(403, json!({"reasonCode": "security-service-blocked"}).to_string()).kind(),
        ErrorKind::Firewall
    );
    assert_eq!(decode(403, "<html>Forbidden</html>").kind(), ErrorKind::Auth);
}

#[test]
fn display_is_one_bounded_line() {
    let error =
        KsefApiError::http(500, "a\r\nb\u{1b}\u{2028}").with_detail_code(7).with_request_id("id\n");
    assert_eq!(error.to_string(), r"HTTP 500 [7]: a\r\nb\u{1b}\u{2028} (request id id\n)");
    let long = KsefApiError::http(500, "ż".repeat(5000));
    assert!((1000..=1024 + "HTTP 500: ".len()).contains(&long.to_string().len()));
    assert_eq!(long.message().len(), 10_000);
}

/// JSON with KSeF's keys in any arrangement.
fn json_bodies() -> impl Strategy<Value = Vec<u8>> {
    let keys = "exception|exceptionDetailList|exceptionCode|exceptionDescription|details|status|code|description|errors|error|detail|title|security|incidentId|traceId|message";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,20}".prop_map(Value::from)
    ];
    let tree = leaf.prop_recursive(4, 40, 5, move |inner| {
        let object = prop::collection::btree_map(keys, inner.clone(), 0..5)
            .prop_map(|map| map.into_iter().collect());
        prop_oneof![1 => prop::collection::vec(inner, 0..3).prop_map(Value::from), 3 => object]
    });
    tree.prop_map(|json| json.to_string().into_bytes())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_status_alone_decides_whatever_else_comes(
        status in 100..1000_u16,
        header in prop_oneof!["[-+0-9.e, ]{0,24}".prop_map(String::into_bytes), any::<Vec<u8>>()],
        body in prop_oneof![3 => json_bodies(), 1 => any::<Vec<u8>>()],
    ) {
        let names = ["retry-after", "date", "x-request-id", "content-type"].map(|name| name.parse().unwrap());
        let headers = names.into_iter().filter_map(|name| Some((name, HeaderValue::from_bytes(&header).ok()?)));
        let error = KsefApiError::from_response(StatusCode::from_u16(status).unwrap(), &headers.collect(), &body);
        prop_assert_eq!(error.status_code(), Some(status));
        prop_assert_eq!(error.classify().is_transient(), matches!(status, 429 | 500..=599));
        let printed = format!("{error} {error:?}");
        prop_assert!(!printed.contains(char::is_control));
    }
}
