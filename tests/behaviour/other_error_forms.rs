//! What servers other than KSeF's API say when they fail.

use ksef_stand_in::{Fault, StandIn};
use retry_runtime::{KsefApiError, SendKsef};
use serde_json::{Value, json};

use crate::support::{client_for, decode};

fn said(error: &KsefApiError) -> (Option<&str>, &str, usize) {
    (error.detail_code(), error.message(), error.details().len())
}

#[test]
fn storage_errors_keep_their_code_message_and_id() {
    let headers = [("x-ms-error-code", "AuthenticationFailed"), ("x-ms-request-id", "7-a")];
    let body = "\u{feff}<?xml version=\"1.0\" encoding=\"utf-8\"?><Error><Code>AuthenticationFailed\
        </Code><Message>Signature &amp; key differ.\nRequestId:7-a\nTime:2027</Message><X/></Error>";
    let error = decode(403, &headers, body);
    assert_eq!(said(&error), (Some("AuthenticationFailed"), "Signature & key differ.", 0));
    assert_eq!(error.request_id(), Some("7-a"));

    for body in ["", "<Error><Code>", &"<a>".repeat(300_000)] {
        assert_eq!(
            said(&decode(403, &headers, body)),
            (Some("AuthenticationFailed"), "Forbidden", 0)
        );
    }
    assert_eq!(said(&decode(502, &[], "<html><code>x</code></html>")), (None, "Bad Gateway", 0));
}

#[test]
fn oauth_and_top_level_codes_are_kept() {
    let cases = [
        (json!({"error": "invalid_grant", "error_description": "Expired"}), Some("invalid_grant")),
        (json!({"code": "quota", "message": "Expired"}), Some("quota")),
        (json!({"code": 21165.0, "message": "Expired"}), Some("21165")),
        (json!({"code": "0042", "error_description": "Expired"}), Some("0042")),
        (json!({"code": 400, "message": "Expired"}), None),
        (json!({"errors": [{"code": "21165.0", "description": "Expired"}]}), Some("21165")),
    ];
    for (body, code) in cases {
        assert_eq!(said(&decode(400, &[], &body.to_string())), (code, "Expired", 0), "{body}");
    }
}

#[tokio::test]
async fn a_page_in_place_of_json_is_called_html() {
    let ksef = StandIn::unlimited().await;
    ksef.script("/", [Fault::Reply(200, vec![], "\n<!DOCTYPE html><p>Przerwa</p>".into())]);
    let response = client_for(&ksef).get(ksef.url()).send_ksef().await.unwrap();
    assert_eq!(
        response.json::<Value>().unwrap_err().message(),
        "the body is an HTML page, not JSON"
    );
}

#[test]
fn the_faults_of_each_field_are_kept() {
    let body = json!({"title": "Invalid", "errors": {"Nip": ["Too short", "Not a number"]}});
    let error = decode(400, &[], &body.to_string());
    assert_eq!(error.message(), "Invalid");
    assert_eq!(error.details(), ["Nip: Too short", "Nip: Not a number"]);
}
