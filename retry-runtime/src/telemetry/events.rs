//! Every event that the library emits. Without the `tracing` feature these do nothing.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables, clippy::if_same_then_else))]

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use super::{Name, Outcome};
use crate::error::Failure;
use crate::sync::lock;

macro_rules! event {
    ($level:ident, $($fields:tt)*) => {{
        #[cfg(feature = "tracing")]
        tracing::event!(target: "retry_runtime", tracing::Level::$level, $($fields)*);
    }};
}

/// An event about a failure, with the fields that all of those have.
macro_rules! failure_event {
    ($level:ident, $name:ident, $attempt:ident, $failure:ident, $($rest:tt)*) => {
        event!(
            $level,
            name = $name.as_str(),
            attempt = $attempt,
            kind = $failure.kind.map(tracing::field::debug),
            status = $failure.status,
            request_id = ($failure.origin.as_ref())
                .map(crate::error::Cause::facts)
                .and_then(|facts| Some(facts.unprinted.id(facts.request_id.as_ref()?)))
                .map(|id| tracing::field::display(crate::text::Clean(&id).to_string())),
            $($rest)*
        )
    };
}

#[cfg(feature = "tracing")]
fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub(crate) fn retrying(name: Name, attempt: u32, delay: Duration, failure: &Failure) {
    failure_event!(INFO, name, attempt, failure, delay_ms = millis(delay), "retrying");
}

pub(crate) fn giving_up(name: Name, attempt: u32, outcome: Outcome, failure: &Failure) {
    // A permanent error or a cancellation is routine for the caller, so it is not a warning.
    if matches!(outcome, Outcome::Permanent | Outcome::Cancelled) {
        failure_event!(INFO, name, attempt, failure, reason = outcome.as_str(), "giving up");
    } else {
        failure_event!(WARN, name, attempt, failure, reason = outcome.as_str(), "giving up");
    }
}

pub(crate) fn long_wait(name: Option<Name>, wait: Duration) {
    event!(
        INFO,
        name = name.map(Name::as_str),
        wait_ms = millis(wait),
        "waiting for the rate limit"
    );
}

pub(crate) fn degraded(name: Name) {
    event!(WARN, name = name.as_str(), "degraded");
}

pub(crate) fn recovered(name: Name) {
    event!(INFO, name = name.as_str(), "recovered");
}

pub(crate) fn system_warning(warning: &str) {
    event!(WARN, warning = %crate::text::Clean(warning), "the server sent X-System-Warning");
}

/// Warns once for each of KSeF's routes. Other URLs must not be logged, so for those it warns once
/// for each name.
pub(crate) fn deprecated(
    name: Name,
    route: Option<(&'static str, &'static str)>,
    deprecation: Option<&str>,
    sunset: Option<&str>,
) {
    static LOGGED: Mutex<BTreeSet<(&str, &str)>> = Mutex::new(BTreeSet::new());
    if lock(&LOGGED).insert(route.unwrap_or(("", name.as_str()))) {
        event!(
            WARN,
            name = name.as_str(),
            route = route.map(|(method, template)| format!("{method} {template}")),
            deprecation = deprecation.map(|it| tracing::field::display(crate::text::Clean(it))),
            sunset = sunset.map(|it| tracing::field::display(crate::text::Clean(it))),
            "the server will switch this route off"
        );
    }
}

pub(crate) fn watch_panicked(name: Name) {
    event!(ERROR, name = name.as_str(), "a watch has stopped, because its function panicked");
}

pub(crate) fn disk_unusable(cause: &str) {
    event!(WARN, cause, "a file of limits cannot be used; its limits hold for this process only");
}

pub(crate) fn disk_mended(cause: &str) {
    event!(WARN, cause, "a file of limits was written anew, with what could be kept");
}

pub(crate) fn clock_jumped() {
    event!(WARN, "the clock has jumped; limits on disk may have been forgotten");
}

#[cfg(feature = "redis")]
pub(crate) fn redis_unreachable(cause: &str) {
    event!(WARN, cause, "Redis cannot be reached; limits hold for this process only");
}

#[cfg(feature = "redis")]
pub(crate) fn redis_refuses(cause: &str) {
    event!(WARN, cause = %crate::text::Clean(cause), "Redis refuses a command; limits hold for this process only");
}

#[cfg(feature = "redis")]
pub(crate) fn redis_key_unusable() {
    event!(
        WARN,
        cause = "WRONGTYPE",
        "a Redis key holds another type; its limits hold for this process only"
    );
}

#[cfg(feature = "redis")]
pub(crate) fn redis_back() {
    event!(INFO, "Redis is back; limits are shared again");
}
