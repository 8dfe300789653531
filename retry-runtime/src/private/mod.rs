//! What generated code uses. Not a public interface: it changes with any release.

#![allow(clippy::must_use_candidate, clippy::unnecessary_wraps, clippy::unused_self)]

mod call;
mod cancel;
mod known;
mod probe;
mod settings;
mod spare;
mod ways;

pub use call::{Controlled, Plain};
pub use cancel::cancellation;
pub use known::{classified, conversion, inform, known, sources};
pub use probe::{Fallback, probe, probe_carried, probe_handle, probe_inside, returned};
pub use settings::Built;
pub use ways::{changed, moved, read, still_into, still_into_and_debug, used};

pub use crate::clients::recognise;
pub use crate::fallible::Fallible;
pub use crate::function::hooks::{Classifier, Converter, Hooks, Observer};
pub use crate::plan::Plan;
pub use crate::policy::Setting;
pub use crate::{Classify, Failure, RetryPolicy};

use crate::{KsefApiError, Retry};

/// Stands in a branch that is never taken, to give an `async` block its return type.
pub fn never<T>() -> T {
    unreachable!()
}

/// Like `never`, with the type taken from the argument.
pub fn never_like<T>(_: &T) -> T {
    unreachable!()
}

// `classify` and `convert` take the whole return type, so that a compile error underlines it.

/// The default `classify`.
#[inline]
pub fn classify<R: Fallible<Error: Classify>>() -> fn(&R::Error) -> Failure {
    Classify::classify
}

#[inline]
pub fn convert<R: Fallible<Error: FromKsefApiError>>() -> fn(KsefApiError) -> R::Error {
    FromKsefApiError::from_ksef
}

/// The default `on_retry`.
#[inline]
pub fn ignore<E>(_: &E, _: &Retry) {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold the error with which this call may be ended",
    label = "a `KsefApiError` has to be turned into this",
    note = "`deadline_ms`, `attempt_timeout_ms`, `cancel`, `limit`, `breaker` and `policy` can end a call by themselves",
    note = "add the option `into_error = |error| ...`, which turns a `KsefApiError` into `{Self}`",
    note = "for a type of your own, implementing `From<KsefApiError>` does the same"
)]
pub trait FromKsefApiError {
    fn from_ksef(error: KsefApiError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<E: From<KsefApiError>> FromKsefApiError for E {
    fn from_ksef(error: KsefApiError) -> Self {
        error.into()
    }
}
