//! What calls do, on a paused clock or over loopback sockets.

mod api;
mod breaker;
mod coalescer;
mod connections;
mod deadlines;
mod decoding;
mod fault_storm;
mod flows;
mod ksef_limits;
mod limiter;
mod limiter_properties;
mod nesting;
mod other_error_forms;
mod paced_work;
mod paused_streams;
mod polling;
mod schedule;
mod secrets;
mod sending;
mod settings;
mod slots;
#[path = "../support/mod.rs"]
mod support;
mod timeouts;
mod waits_asked_for;
mod watch;
mod write_effects;
mod writes;

type Result<T = (), E = retry_runtime::KsefApiError> = std::result::Result<T, E>;
