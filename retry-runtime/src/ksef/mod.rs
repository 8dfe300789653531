//! What the library knows of KSeF: its routes, limits, error forms, firewall and status codes.

mod context;
#[cfg(feature = "http")]
pub(crate) mod error_forms;
#[cfg(feature = "http")]
pub(crate) mod firewall;
mod group;
mod limiters;
mod rate_limits;
pub(crate) mod route;
#[cfg(feature = "http")]
mod status;
mod table;

pub use context::ContextLimiters;
pub use group::Group;
pub use limiters::KsefLimiters;
pub use rate_limits::RateLimits;
#[cfg(feature = "http")]
pub use status::{KsefStatus, Operation};
