//! What calls do, on a paused clock or over loopback sockets.

mod breaker;
mod coalescer;
mod deadlines;
mod decoding;
mod fault_storm;
mod ksef_limits;
mod limiter;
mod limiter_properties;
mod nesting;
mod paced_work;
mod polling;
mod schedule;
mod secrets;
mod sending;
#[path = "../support/mod.rs"]
mod support;
mod watch;
mod writes;

type Result<T = (), E = retry_runtime::KsefApiError> = std::result::Result<T, E>;
