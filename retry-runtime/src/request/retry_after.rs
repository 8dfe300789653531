use std::time::{Duration, SystemTime};

use http::header::{DATE, HeaderMap, RETRY_AFTER};

/// The wait that a response asks for. If the header is repeated, the longest.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all(RETRY_AFTER).iter().filter_map(|value| value.to_str().ok());
    values
        // A proxy may have joined repeats with commas, but a date has a comma of its own.
        .filter_map(|value| date(value, headers).or_else(|| longest_seconds(value)))
        .max()
}

fn longest_seconds(list: &str) -> Option<Duration> {
    list.split(',')
        .try_fold(Duration::ZERO, |longest, item| Some(longest.max(seconds(item.trim())?)))
}

fn seconds(text: &str) -> Option<Duration> {
    // `f64` also parses words such as `inf`.
    let number = Some(text).filter(|text| text.ends_with(|c: char| c.is_ascii_digit()))?;
    let seconds = number.parse::<f64>().ok()?.max(0.0);
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn date(text: &str, headers: &HeaderMap) -> Option<Duration> {
    let until = httpdate::parse_http_date(text).ok()?;
    // The server's own clock, so that it does not matter how far off ours is.
    let sent =
        headers.get(DATE).and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
    Some(until.duration_since(sent.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}
