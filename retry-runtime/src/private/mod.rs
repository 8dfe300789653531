//! What generated code uses. Not a public interface: it changes with any release.

#![allow(clippy::must_use_candidate, clippy::unnecessary_wraps, clippy::unused_self)]

mod argument;
mod known;

pub use argument::{NotClone, Unwrap, probe};
pub use known::{classified, known, overrule, with_transience};

pub use crate::call::{ControlledCall, Fallible, PlainCall, Plan, Undeclared};
pub use crate::policy::Setting;
pub use crate::telemetry::Name;
pub use crate::{Classify, Failure, RetryPolicy};

use crate::Retry;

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

/// Puts the error for a value that is not a future on that value.
pub fn cancellation<F: IntoFuture>(cancel: F) -> F::IntoFuture {
    cancel.into_future()
}

/// The default `classify`. It takes the whole return type, so that an error underlines that.
#[inline]
pub fn classify<R: Fallible<Error: Classify>>(error: &R::Error) -> Failure {
    error.classify()
}

/// The default `on_retry`.
#[inline]
pub fn ignore<E>(_: &E, _: &Retry) {}
