//! What the library knows of KSeF: its routes, limits and status codes.

mod context;
mod group;
#[cfg(feature = "http")]
pub(crate) mod json;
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
