//! Every metric that the library records. `metrics_off.rs` stands in without the feature.

use std::cell::Cell;
use std::ptr;
use std::time::Duration;

use metrics::{Key, Label, Level, Metadata, Recorder, Unit};
use tokio::time::Instant;

use super::{Name, Outcome};
use crate::error::{ErrorKind, Failure};

const ATTEMPTS: &str = "ksef_retry_attempts_total";
const CALLS: &str = "ksef_retry_calls_total";
const CALL_ATTEMPTS: &str = "ksef_retry_call_attempts";
const CALL_DURATION: &str = "ksef_retry_call_duration_seconds";
const LIMITER_WAIT: &str = "ksef_retry_limiter_wait_seconds";
const DATA_AGE: &str = "ksef_retry_data_age_seconds";
const DEGRADED: &str = "ksef_retry_degraded_transitions_total";

static METADATA: Metadata<'static> = Metadata::new("retry_runtime", Level::INFO, None);

#[derive(Clone, Copy, Default)]
pub(crate) struct Stopwatch(Option<Instant>);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Some(Instant::now()))
    }

    pub(crate) fn start_once(&mut self) {
        self.0.get_or_insert_with(Instant::now);
    }

    fn seconds(self) -> f64 {
        self.0.map_or(0.0, |start| start.elapsed().as_secs_f64())
    }
}

pub(crate) fn attempt_ended(name: Name, failure: Option<&Failure>) {
    let result = failure.map_or("ok", |failure| match failure.kind {
        _ if failure.is_rate_limited() => "rate_limited",
        Some(ErrorKind::Server) => "server",
        Some(ErrorKind::Timeout | ErrorKind::DeadlineExceeded) => "timeout",
        Some(ErrorKind::Network) => "network",
        _ => "other",
    });
    let key = key(ATTEMPTS, name, Some(("result", result)));
    record(|recorder| recorder.register_counter(&key, &METADATA).increment(1));
}

pub(crate) fn call_ended(name: Name, outcome: Outcome, attempts: u32, since: Stopwatch) {
    let calls = key(CALLS, name, Some(("outcome", outcome.as_str())));
    record(|recorder| {
        recorder.register_counter(&calls, &METADATA).increment(1);
        for (metric, value) in [(CALL_ATTEMPTS, attempts.into()), (CALL_DURATION, since.seconds())]
        {
            recorder.register_histogram(&calls.with_name(metric), &METADATA).record(value);
        }
    });
}

pub(crate) fn limiter_passed(name: Name, since: Stopwatch) {
    let key = key(LIMITER_WAIT, name, None);
    record(|recorder| recorder.register_histogram(&key, &METADATA).record(since.seconds()));
}

pub(crate) fn data_age(name: Name, age: Duration) {
    let key = key(DATA_AGE, name, None);
    record(|recorder| recorder.register_gauge(&key, &METADATA).set(age));
}

pub(crate) fn degraded(name: Name) {
    let key = key(DEGRADED, name, None);
    record(|recorder| recorder.register_counter(&key, &METADATA).increment(1));
}

fn key(metric: &'static str, name: Name, extra: Option<(&'static str, &'static str)>) -> Key {
    let labels = [("operation", name.as_str())].into_iter().chain(extra);
    let labels = labels.map(|(key, value)| Label::from_static_parts(key, value));
    Key::from_shared_labels(metric, labels.collect())
}

/// Describes the metrics to each recorder before it first sees one, however late it is installed.
fn record(f: impl FnOnce(&dyn Recorder)) {
    thread_local!(static DESCRIBED_TO: Cell<usize> = const { Cell::new(0) });
    metrics::with_recorder(|recorder| {
        let address = ptr::from_ref(recorder).addr();
        if DESCRIBED_TO.replace(address) != address {
            describe(recorder);
        }
        f(recorder);
    });
}

fn describe(recorder: &dyn Recorder) {
    for (metric, text) in [
        (ATTEMPTS, "Attempts, by how they ended."),
        (CALLS, "Finished calls, by how they ended."),
        (DEGRADED, "Times that a breaker opened or a watch began to fail."),
    ] {
        recorder.describe_counter(metric.into(), Some(Unit::Count), text.into());
    }
    for (metric, unit, text) in [
        (CALL_ATTEMPTS, Unit::Count, "Attempts that a call made."),
        (CALL_DURATION, Unit::Seconds, "Time from the start of a call to its end, waits included."),
        (LIMITER_WAIT, Unit::Seconds, "Time that an attempt queued for its limiter."),
    ] {
        recorder.describe_histogram(metric.into(), Some(unit), text.into());
    }
    let text = "Age of a watch's last good value when it was last polled or read.";
    recorder.describe_gauge(DATA_AGE.into(), Some(Unit::Seconds), text.into());
}
