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
//! | To | Use |
//! |---|---|
//! | retry a function | [`ksef_retry`], or [`with_http_retry`] and a [`RetryPolicy`] |
//! | send with reqwest, never repeating a write | `SendKsef` |
//! | say which errors are worth a retry | [`KsefApiError`], [`Classify`] |
//! | stay under rate limits | [`KsefLimiters`], [`Limiter`] |
//! | ride out an outage | [`Breaker`] |
//! | wait for an operation, or follow a value | [`poll_until`], [`Watch`] |
//! | share one request among callers | [`Coalescer`] |
//!
//! # Features
//!
//! | Feature | Default | Brings |
//! |---|---|---|
//! | `http` | yes | `KsefApiError::from_response` (http 1), `KsefStatus`, serde for policies and quotas |
//! | `tracing` | yes | events |
//! | `reqwest` | | `SendKsef` and errors of reqwest 0.13; you choose its TLS |
//! | `anyhow` | | `Classify` for `anyhow::Error` |
//! | `metrics` | | figures through metrics 0.25 |
//! | `redis` | | limits shared between processes, through redis 1 |

#![cfg_attr(docsrs, feature(doc_cfg))]
// Much of the lower layers serves requests alone.
#![cfg_attr(
    not(all(feature = "reqwest-middleware", feature = "tower")),
    allow(dead_code, unused_imports)
)]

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
#[cfg(feature = "http")]
mod json;
#[cfg(feature = "http")]
mod setting;
mod sync;
mod text;

pub use retry_macros::{Classify, ksef_retry};

#[cfg(any(feature = "reqwest", feature = "reqwest-012", feature = "tower"))]
pub use adapter::{AccessToken, Adapter};
pub use breaker::{Breaker, BreakerState};
pub use call::Retry;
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
