//! From responses and other crates' errors to ours.

#[cfg(feature = "http")]
mod decode;
mod foreign;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "http")]
mod retry_after;

#[cfg(feature = "reqwest")]
pub use self::reqwest::{KsefResponse, SendKsef};
pub use foreign::recognise;
pub(crate) use foreign::search;
