//! What generated code uses. Not a public interface: it changes with any release.

#![allow(clippy::must_use_candidate, clippy::unnecessary_wraps, clippy::unused_self)]

mod argument;
mod cancel;
mod known;

pub use argument::{NotClone, Unwrap, probe};
pub use cancel::cancellation;
pub use known::{classified, known, overrule, with_transience};

pub use crate::call::{ControlledCall, Fallible, PlainCall, Plan, Undeclared};
pub use crate::policy::Setting;
pub use crate::telemetry::Name;
pub use crate::{Classify, Failure, RetryPolicy};

use crate::{KsefApiError, Retry};

/// Stands in a branch that is never taken, to give an `async` block its return type.
pub fn never<T>() -> T {
    unreachable!()
}

/// Gives a closure the types of its parameters.
pub fn classifier<R: Fallible, F: Fn(&R::Error) -> Failure>(classify: F) -> F {
    classify
}

/// Gives a closure the types of its parameters.
pub fn observer<R: Fallible, F: FnMut(&R::Error, &Retry)>(on_retry: F) -> F {
    on_retry
}

// These two take the whole return type, so that an error underlines that.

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
    label = "this error type needs `From<KsefApiError>`",
    note = "`deadline_ms`, `attempt_timeout_ms`, `cancel`, `limit`, `breaker` and `policy` can end a call by themselves",
    note = "implement `From<KsefApiError>` for `{Self}`, or return `KsefApiError`"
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
