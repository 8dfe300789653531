//! One request, on the types of `http`: classify it, pace it, time it, guard it, decode its answer.
//!
//! It knows no HTTP client. A binding in `clients` implements [`Transport`] and makes a [`Sender`].

mod body;
mod decode;
mod flight;
mod notices;
mod options;
mod receive;
mod retry_after;
mod secrets;
mod send;
mod target;
mod timer;
mod token;
mod transport;
mod upload;

pub(crate) use options::{Hooks, LONGEST_BODY, Options, ReadMode};
pub(crate) use receive::Received;
pub(crate) use secrets::Secrets;
pub(crate) use send::Sender;
pub(crate) use target::Target;
pub use token::AccessToken;
pub(crate) use token::TokenCache;
pub(crate) use transport::{Address, Dispatch, Head, Sent, Transport};
pub(crate) use upload::Upload;
