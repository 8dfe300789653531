//! Sending with reqwest.

mod error;
mod response;
mod send;
mod write;

pub use response::KsefResponse;
pub use send::SendKsef;
