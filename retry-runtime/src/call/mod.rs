//! One retried call: wait, pass the limiter and the breaker, make an attempt, settle it.
//!
//! Settings go down through `frame`, and one report comes up into each `ledger`. A file imports
//! `frame` and those above it here. Only `frame`, being the thread-local, also names what it shows.

mod ledger;

mod mark;

mod passes;
mod slots;
mod tries;

mod controls;

mod driver;
mod shared_run;

mod settle;

pub(crate) mod frame;

pub(crate) use controls::Controls;
pub(crate) use driver::{Call, Ending, run_once};
pub use frame::current_attempt;
pub(crate) use ledger::Inside;
pub(crate) use mark::{Mark, admit_write};
pub(crate) use passes::Passes;
pub(crate) use shared_run::SharedRun;
pub(crate) use slots::{Permits, inherited_limiters};
pub use tries::Retry;
pub(crate) use tries::Tries;
