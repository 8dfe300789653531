//! The functions that the attribute takes, and what their bodies see.

#![deny(warnings)]
#![allow(clippy::many_single_char_names, clippy::type_complexity)]

mod arguments;
mod copies;
mod error_types;
mod generic_arguments;
mod methods;
mod options;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
mod threads;

type Result<T, E = retry_runtime::KsefApiError> = std::result::Result<T, E>;

/// Runs a call against an operation that fails twice, and checks its value and its three attempts.
macro_rules! assert_retries {
    (|$flaky:ident| $call:expr, $expected:expr) => {{
        let $flaky = &$crate::support::Flaky::failing(2);
        assert_eq!($call.await.unwrap(), $expected);
        assert_eq!($flaky.attempts(), 3);
    }};
}
use assert_retries;
