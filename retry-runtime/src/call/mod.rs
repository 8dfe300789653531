//! One retried call: make an attempt, settle it, wait, and go round again.
//!
//! `rules` decides. `plain` and `controlled` are the steps that the attribute's loop takes, and
//! `with_http_retry` takes the same.

mod controlled;
mod controls;
pub(crate) mod deadline;
mod fallible;
mod gates;
pub(crate) mod ledger;
mod plain;
mod rules;

pub use controlled::ControlledCall;
pub(crate) use controls::Controls;
pub use fallible::Fallible;
pub(crate) use plain::Wait;
pub use plain::{PlainCall, Undeclared};
pub use rules::{Plan, Retry};
