//! One retried call: make an attempt, settle it, wait, and go round again.
//!
//! `rules` decides. `plain` and `controlled` are the steps that the attribute's loop takes, and
//! `function` takes them for `with_http_retry`.

mod controlled;
mod controls;
pub(crate) mod deadline;
mod fallible;
mod function;
mod gates;
mod hooks;
pub(crate) mod ledger;
mod plain;
mod rules;

pub use controlled::ControlledCall;
pub use fallible::Fallible;
pub use function::{WithHttpRetry, with_http_retry};
pub use plain::{PlainCall, Undeclared};
pub use rules::{Plan, Retry};
