//! Retries for async functions, checked at compile time, for clients of KSeF (Poland's
//! e-invoicing API) and of any other HTTP API.
//!
//! ```
//! use retry_runtime::{KsefApiError, ksef_retry};
//!
//! #[ksef_retry(max_attempts = 5, base_delay_ms = 2000)]
//! async fn fetch(answers: &mut Vec<u16>) -> Result<&'static str, KsefApiError> {
//!     match answers.remove(0) {
//!         200 => Ok("invoice"),
//!         status => Err(KsefApiError::http(status, "Try later")),
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! assert_eq!(fetch(&mut vec![503, 429, 200]).await.unwrap(), "invoice");
//! # }
//! ```
//!
//! **New here? Read the [guide](manual::guide)**, the first page of the [manual].
//!
//! | To | Use | Manual |
//! |---|---|---|
//! | retry a function | [`ksef_retry`], or [`with_http_retry`] and a [`RetryPolicy`] | [the attribute](manual::attribute) |
//! | pace, authorise, time and retry every request of a client | `Adapter` | [the adapter](manual::adapter) |
//! | never send a write twice | `Adapter` or `SendKsef` | [writes](manual::writes) |
//! | say which errors are worth a retry | [`KsefApiError`], [`Classify`] | [errors](manual::errors) |
//! | stay under rate limits | [`KsefLimiters`], [`Limiter`] | [pacing](manual::pacing) |
//! | stop calling a service that is down | [`Breaker`] | [outages](manual::outages) |
//! | wait for an operation, or follow a value | [`poll_until`], [`Watch`] | [polling](manual::polling) |
//! | share one request among callers | [`Coalescer`] | [polling](manual::polling#sharing-a-request) |
//!
//! It needs a tokio runtime with its timer on, as `#[tokio::main]` sets up. Elsewhere a call can
//! succeed, but its first retry panics.
//!
//! # Features
//!
//! | Feature | Default | Brings |
//! |---|---|---|
//! | `http` | yes | `KsefApiError::from_response` (http 1), `KsefStatus`, serde for policies and quotas |
//! | `tracing` | yes | events |
//! | `reqwest` | | `Adapter` and `SendKsef` for reqwest 0.13.6 or later |
//! | `reqwest-012` | | the same for reqwest 0.12.28 or later |
//! | `reqwest-middleware` | | `Adapter` as a middleware of reqwest-middleware 0.5 |
//! | `tower` | | `Adapter` as a tower layer |
//! | `anyhow` | | `Classify` for `anyhow::Error` |
//! | `metrics` | | figures through metrics 0.25 |
//! | `redis` | | limits shared between machines, through redis 1 |
//!
//! No feature turns on TLS; choose it in your HTTP client.

#![cfg_attr(docsrs, feature(doc_cfg))]
// Much of the lower layers is used only by the client bindings, so dead code is reported only in a
// build that has those.
#![cfg_attr(
    not(all(feature = "reqwest-middleware", feature = "tower")),
    allow(dead_code, unused_imports)
)]

#[cfg(all(doc, not(doctest)))]
pub mod manual;

// The layers, top down. A module imports only from the groups below its own.
#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

mod function;
mod polling;

mod clients;

#[cfg(any(feature = "reqwest", feature = "reqwest-012", feature = "tower"))]
mod adapter;

#[cfg(feature = "http")]
mod request;

mod ksef;

mod call;

mod breaker;
mod limiter;

mod decide;

mod plan;

mod telemetry;

mod error;
mod policy;
mod progress;

mod alarm;
mod budget;
mod fallible;
#[cfg(feature = "http")]
mod json;
mod lazy;
mod outcome;
#[cfg(feature = "http")]
mod setting;
mod sync;
mod text;

pub use retry_macros::{Classify, ksef_retry};

pub use breaker::{Breaker, BreakerState};
pub use call::{Retry, current_attempt};
#[cfg(feature = "tower")]
pub use clients::{AdapterService, ResponseBody};
#[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
pub use clients::{SendKsef, Sending};
#[cfg(feature = "http")]
pub use error::KsefResponse;
pub use error::{Classify, ErrorKind, Failure, KsefApiError};
pub use function::{WithHttpRetry, with_http_retry};
pub use ksef::{ContextLimiters, Group, KsefLimiters, RateLimits};
#[cfg(feature = "http")]
pub use ksef::{KsefStatus, Operation};
pub use limiter::{Limiter, Permit, Quota};
pub use policy::{PolicyError, RetryPolicy, RetryPolicyBuilder};
pub use polling::{
    Coalescer, PollPolicy, PollPolicyBuilder, Reading, Subscriber, Watch, poll_until,
};
pub use progress::Progress;
#[cfg(any(feature = "reqwest", feature = "reqwest-012", feature = "tower"))]
pub use {adapter::Adapter, request::AccessToken};
