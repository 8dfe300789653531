//! How long a response asks the client to wait.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::StatusCode;
use http::header::{DATE, HeaderMap, RETRY_AFTER};

/// What a 429 may have in place of `Retry-After`: the header, how many of its units make a second,
/// and the header that says how many requests are left in its window.
const OTHER_HEADERS: [(&str, f64, Option<&str>); 5] = [
    ("retry-after-ms", 1000.0, None),
    ("x-ms-retry-after-ms", 1000.0, None),
    ("ratelimit-reset", 1.0, Some("ratelimit-remaining")),
    ("x-ratelimit-reset", 1.0, Some("x-ratelimit-remaining")),
    ("x-rate-limit-reset", 1.0, Some("x-rate-limit-remaining")),
];
const YEAR: f64 = 365.0 * 24.0 * 60.0 * 60.0;

pub(super) fn retry_after(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    // The server's own clock, so that it does not matter how far off ours is.
    let date = values(headers, DATE.as_str()).find_map(|it| httpdate::parse_http_date(it).ok());
    let now = date.unwrap_or_else(SystemTime::now);
    // Servers send `OTHER_HEADERS` with every response, so they ask for a wait only in a 429.
    let others = OTHER_HEADERS.into_iter().filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
    let mut names = [(RETRY_AFTER.as_str(), 1.0, None)].into_iter().chain(others);
    let asked = names.find_map(|(name, per_second, remaining)| {
        let waits = values(headers, name).flat_map(|value| waits(value, per_second, now));
        // A window that has requests left is not the one that ran out, and may be a month long.
        let left = remaining.into_iter().flat_map(|name| values(headers, name));
        let mut left = left.flat_map(|value| value.split(',')).map(number);
        waits.filter(|_| left.next().flatten().is_none_or(|left| left < 1.0)).max()
    });
    let of_draft = values(headers, "ratelimit").filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
    asked.or_else(|| of_draft.flat_map(resets).map(|reset| wait(reset, 1.0, now)).max())
}

/// The resets of the windows that have run out, from the IETF draft's header: a list such as
/// `"hour";r=0;t=20`, or in its earlier form `limit=10, remaining=0, reset=20`.
fn resets(value: &str) -> impl Iterator<Item = f64> {
    let items = value.split(',').map(|item| (item, "r", "t"));
    items.chain([(value, "remaining", "reset")]).filter_map(|(item, left, reset)| {
        let parameter = |name: &str| {
            let mut all = item.split([';', ',']).filter_map(|it| it.split_once('='));
            number(all.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?.1)
        };
        parameter(reset).filter(|_| parameter(left).is_none_or(|left| left < 1.0))
    })
}

fn values<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}

/// A value is a date, or a list of numbers: one for each window, or repeats that a proxy joined.
fn waits(value: &str, per_second: f64, now: SystemTime) -> Vec<Duration> {
    if let Ok(until) = httpdate::parse_http_date(value) {
        return vec![until.duration_since(now).unwrap_or_default()];
    }
    let waits = value.split(',').map(|item| Some(wait(number(item)?, per_second, now)));
    waits.collect::<Option<_>>().unwrap_or_default()
}

fn number(text: &str) -> Option<f64> {
    // `f64` also parses words such as `inf`.
    Some(text.trim()).filter(|text| text.ends_with(|c: char| c.is_ascii_digit()))?.parse().ok()
}

/// A number is a Unix time, in seconds or milliseconds, if that is in the last ten years or the
/// next one. Any other is a length.
fn wait(number: f64, per_second: f64, now: SystemTime) -> Duration {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let mut times = [number, number / 1000.0].into_iter();
    let time = times.find(|time| *time > YEAR && (-10.0 * YEAR..YEAR).contains(&(time - now)));
    let seconds = time.map_or(number / per_second, |time| time - now);
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
