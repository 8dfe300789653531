//! Asking again and again: until an operation ends, or for as long as somebody listens.

mod policy;
mod until;
mod watch;

pub use policy::{PollPolicy, PollPolicyBuilder};
pub use until::poll_until;
pub use watch::{Reading, Subscriber, Watch};
