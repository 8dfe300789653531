//! One retried call: wait, pass the limiter and the breaker, make an attempt, settle it.
//!
//! `driver` takes these steps for the attribute, for `with_http_retry` and for each request. While
//! an attempt is polled, `frame` lets the requests and calls inside it find it, and they write
//! what they did into its `ledger`.

mod controls;
mod driver;
mod fallible;
pub(crate) mod frame;
mod gates;
mod ledger;
mod mark;
mod memory;
mod settle;
mod shared_run;
pub(crate) mod slots;
mod wait;

pub use controls::{Controls, NoControls};
pub use driver::{Call, Ending};
pub use fallible::Fallible;
pub(crate) use ledger::{Ledger, Spent};
pub(crate) use mark::{Mark, admit_write};
pub use memory::Lazy;
pub use settle::Retry;
pub(crate) use shared_run::SharedRun;
pub(crate) use wait::Wait;
