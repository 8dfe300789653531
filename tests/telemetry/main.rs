//! Events through a real subscriber, and metrics through a real recorder.

mod events;
mod figures;
#[path = "../support/mod.rs"]
mod support;
mod watches;

use std::cell::RefCell;
use std::sync::{Mutex, MutexGuard};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use support::Log;

/// Gives the library's events and the Prometheus text.
fn observe(run: impl FnOnce()) -> (String, String) {
    // A recorder is known by its address.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone: Result<MutexGuard<'_, ()>, _> = ALONE.lock();
    let (log, recorder) =
        (Log::start(), Box::leak(Box::new(PrometheusBuilder::new().build_recorder())));
    HANDLE.set(Some(recorder.handle()));
    metrics::with_local_recorder(recorder, run);
    (log.events().join("\n"), recorder.handle().render())
}

thread_local!(static HANDLE: RefCell<Option<PrometheusHandle>> = const { RefCell::new(None) });

/// The age of data right now, inside `observe`.
fn age() -> f64 {
    sum(&HANDLE.with_borrow(|it| it.as_ref().unwrap().render()), "ksef_retry_data_age_seconds", "")
}

/// `sum(metric{labels})`, as a query would have it.
fn sum(text: &str, metric: &str, label: &str) -> f64 {
    let series = text
        .lines()
        .filter(|line| line.starts_with(&format!("{metric}{{")) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

fn assert_near(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-6, "{actual} is not {expected}");
}
