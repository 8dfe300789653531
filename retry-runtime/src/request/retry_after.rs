//! How long a response asks the client to wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use http::header::{DATE, HeaderMap, RETRY_AFTER};

/// What a 429 may have in place of `Retry-After`, and how many of its units make a second.
const OTHER_HEADERS: [(&str, f64); 5] = [
    ("retry-after-ms", 1000.0),
    ("x-ms-retry-after-ms", 1000.0),
    ("ratelimit-reset", 1.0),
    ("x-ratelimit-reset", 1.0),
    ("x-rate-limit-reset", 1.0),
];
const YEAR: f64 = 365.0 * 24.0 * 60.0 * 60.0;

pub(super) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    // Servers send `OTHER_HEADERS` with every response, so they ask for a wait only in a 429.
    let others = OTHER_HEADERS.into_iter().filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
    let mut names = [(RETRY_AFTER.as_str(), 1.0)].into_iter().chain(others);
    names.find_map(|(name, per_second)| longest(headers, name, per_second))
}

/// The longest wait in a header that may be repeated.
fn longest(headers: &HeaderMap, name: &str, per_second: f64) -> Option<Duration> {
    // The server's own clock, so that it does not matter how far off ours is.
    let date = headers.get(DATE).and_then(|it| httpdate::parse_http_date(it.to_str().ok()?).ok());
    let now = date.unwrap_or_else(SystemTime::now);
    let values = headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let waits = values.filter_map(|value| match httpdate::parse_http_date(value) {
        Ok(until) => Some(until.duration_since(now).unwrap_or_default()),
        // A proxy may have joined repeats with commas.
        Err(_) => value.split(',').try_fold(Duration::ZERO, |longest, item| {
            Some(longest.max(wait(number(item.trim())?, per_second, now)))
        }),
    });
    waits.max()
}

fn number(text: &str) -> Option<f64> {
    // `f64` also parses words such as `inf`.
    Some(text).filter(|text| text.ends_with(|c: char| c.is_ascii_digit()))?.parse().ok()
}

/// A number within a year of the Unix time, in seconds or milliseconds, is a time and not a length.
fn wait(number: f64, per_second: f64, now: SystemTime) -> Duration {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let mut times = [number, number / 1000.0].into_iter();
    let time = times.find(|time| *time > YEAR && (time - now).abs() < YEAR);
    let seconds = time.map_or(number / per_second, |time| time - now);
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
