//! Asking again and again, and sharing one answer among callers.

mod check;
mod coalescer;
#[cfg(feature = "http")]
mod config;
mod lead;
mod policy;
mod schedule;
mod until;
mod watch;

pub use coalescer::Coalescer;
pub use policy::{PollPolicy, PollPolicyBuilder};
pub use until::poll_until;
pub use watch::{Reading, Subscriber, Watch};
