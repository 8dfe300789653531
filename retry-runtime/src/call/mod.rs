//! One retried call: wait, pass the limiter and the breaker, make an attempt, settle it.
//!
//! `driver` takes these steps for the attribute, for `with_http_retry` and for each request. While
//! an attempt is polled, `scope` lets the requests and calls inside it find it, and they write
//! what they did into its `record`.

mod clock;
mod controls;
mod driver;
mod fallible;
mod gates;
mod mark;
mod memory;
mod record;
pub(crate) mod scope;
mod settle;
mod shared_run;
mod wait;

pub use controls::{Controls, NoControls};
pub use driver::{Call, Ending};
pub use fallible::Fallible;
pub(crate) use mark::{Counts, Mark, from_write};
pub use memory::Lazy;
pub(crate) use record::{Record, Spent};
pub use settle::Retry;
pub(crate) use shared_run::SharedRun;
pub(crate) use wait::{Pause, Wait};
