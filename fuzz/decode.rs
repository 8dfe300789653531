//! Decodes any response. The input is a status byte, `Retry-After`, `Date` and the body, a line each.

#![no_main]

use http::{HeaderMap, HeaderValue, StatusCode};
use retry_runtime::{Classify, KsefApiError, KsefStatus, Operation, RateLimits};

const STATUSES: [u16; 8] = [200, 302, 400, 401, 403, 429, 500, 999];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&first, rest)) = input.split_first() else { return };
    let status = STATUSES[usize::from(first) % STATUSES.len()];
    let mut lines = rest.splitn(3, |&byte| byte == b'\n');
    let mut headers = HeaderMap::new();
    for (name, value) in ["retry-after", "date"].into_iter().zip(&mut lines) {
        headers.extend(
            HeaderValue::from_bytes(value)
                .map(|value| (name.parse::<http::HeaderName>().unwrap(), value)),
        );
    }
    let body = lines.next().unwrap_or_default();

    let error = KsefApiError::from_response(StatusCode::from_u16(status).unwrap(), &headers, body);
    assert_eq!(error.status_code(), Some(status));
    assert_eq!(error.classify().is_transient(), matches!(status, 429 | 500));
    let printed = format!("{error} {error:?}");
    assert!(!printed.contains(char::is_control) && !printed.contains("://"));

    if let Ok(status) = serde_json::from_slice::<KsefStatus>(body) {
        assert_eq!(
            Operation::Invoice.progress(&status).is_ok(),
            (100..=200).contains(&status.code)
        );
    }
    drop(serde_json::from_slice::<RateLimits>(body));
});
