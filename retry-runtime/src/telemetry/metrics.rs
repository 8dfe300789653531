//! Every metric that the library records. `metrics_off.rs` stands in without the feature.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ptr;
use std::rc::Rc;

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

const RESULTS: [&str; 6] = ["ok", "rate_limited", "server", "timeout", "network", "other"];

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

/// A sending has ended, or an attempt that sent nothing.
pub(crate) fn attempt_ended(name: Name, failure: Option<&Failure>) {
    let Some(failure) = failure else {
        return record_call(name, |recorder, keys| {
            recorder.register_counter(&keys.good_attempt, &METADATA).increment(1);
        });
    };
    let result = match failure.kind {
        _ if failure.is_rate_limited() => "rate_limited",
        Some(ErrorKind::Server) => "server",
        Some(ErrorKind::Timeout | ErrorKind::DeadlineExceeded) => "timeout",
        Some(ErrorKind::Network) => "network",
        _ => "other",
    };
    let key = key(ATTEMPTS, name, Some(("result", result)));
    record_call(name, |recorder, _| recorder.register_counter(&key, &METADATA).increment(1));
}

pub(crate) fn call_ended(name: Name, outcome: Outcome, attempts: u32, since: Stopwatch) {
    let ending = ending_keys(name, outcome.as_str());
    record_call(name, |recorder, _| record_ending(recorder, &ending, attempts, since));
}

/// A call has ended well. Its last attempt counts, unless that has sent requests which did.
pub(crate) fn succeeded(name: Name, attempts: u32, counts_attempt: bool, since: Stopwatch) {
    record_call(name, |recorder, keys| {
        if counts_attempt {
            recorder.register_counter(&keys.good_attempt, &METADATA).increment(1);
        }
        record_ending(recorder, &keys.good_ending, attempts, since);
    });
}

pub(crate) fn limiter_passed(name: Name, since: Stopwatch) {
    record_call(name, |recorder, keys| {
        recorder.register_histogram(&keys.limiter_wait, &METADATA).record(since.seconds());
    });
}

pub(crate) fn data_age(name: Name, seconds: f64) {
    let key = key(DATA_AGE, name, None);
    record(|recorder| recorder.register_gauge(&key, &METADATA).set(seconds));
}

/// A `count` of 0 shows the counter, since `increase()` misses the step with which a series appears.
pub(crate) fn degraded(name: Name, count: u64) {
    let key = key(DEGRADED, name, None);
    record(|recorder| recorder.register_counter(&key, &METADATA).increment(count));
}

/// The keys that a successful call needs, so that it neither allocates nor hashes.
struct Keys {
    good_attempt: Key,
    good_ending: [Key; 3],
    limiter_wait: Key,
    /// The address of the recorder in which this operation's counters were last started at 0.
    known_to: Cell<usize>,
}

fn record_call(name: Name, f: impl FnOnce(&dyn Recorder, &Keys)) {
    type ByName = BTreeMap<(usize, usize), Rc<Keys>>;
    thread_local!(static KEYS: RefCell<ByName> = const { RefCell::new(BTreeMap::new()) });
    let id = match name {
        Name::Given(name) => (name.as_ptr().addr(), name.len()),
        Name::Inside(type_name) => (type_name as usize, usize::MAX),
    };
    let new = || {
        Rc::new(Keys {
            good_attempt: key(ATTEMPTS, name, Some(("result", "ok"))),
            good_ending: ending_keys(name, "ok"),
            limiter_wait: key(LIMITER_WAIT, name, None),
            known_to: Cell::new(0),
        })
    };
    let kept = KEYS.try_with(|keys| keys.borrow_mut().entry(id).or_insert_with(new).clone());
    let keys = kept.unwrap_or_else(|_| new());
    record(|recorder| {
        let address = ptr::from_ref(recorder).addr();
        if keys.known_to.replace(address) != address {
            start_counters(recorder, name);
        }
        f(recorder, &keys);
    });
}

#[cold]
fn start_counters(recorder: &dyn Recorder, name: Name) {
    let results = RESULTS.map(|result| key(ATTEMPTS, name, Some(("result", result))));
    let outcomes = ["ok"].into_iter().chain(Outcome::LABELS);
    for key in outcomes.map(|it| key(CALLS, name, Some(("outcome", it)))).chain(results) {
        recorder.register_counter(&key, &METADATA).increment(0);
    }
}

fn ending_keys(name: Name, outcome: &'static str) -> [Key; 3] {
    [CALLS, CALL_ATTEMPTS, CALL_DURATION]
        .map(|metric| key(metric, name, Some(("outcome", outcome))))
}

fn record_ending(recorder: &dyn Recorder, keys: &[Key; 3], attempts: u32, since: Stopwatch) {
    let [calls, call_attempts, call_duration] = keys;
    recorder.register_counter(calls, &METADATA).increment(1);
    recorder.register_histogram(call_attempts, &METADATA).record(attempts);
    recorder.register_histogram(call_duration, &METADATA).record(since.seconds());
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
        (ATTEMPTS, "Sendings, and attempts that sent nothing, by how they ended."),
        (CALLS, "Finished calls, by how they ended."),
        (DEGRADED, "Times that a breaker opened or a watch began to fail."),
    ] {
        recorder.describe_counter(metric.into(), Some(Unit::Count), text.into());
    }
    for (metric, unit, text) in [
        (CALL_ATTEMPTS, Unit::Count, "One, plus the retries of a call's body and of its requests."),
        (CALL_DURATION, Unit::Seconds, "Time from the start of a call to its end, waits included."),
        (LIMITER_WAIT, Unit::Seconds, "Time that an attempt queued for its limiter."),
    ] {
        recorder.describe_histogram(metric.into(), Some(unit), text.into());
    }
    let text = "Time since a watch's last good poll, or its start.";
    recorder.describe_gauge(DATA_AGE.into(), Some(Unit::Seconds), text.into());
}
