//! Bindings to HTTP clients, and the errors of other crates. They translate types and decide nothing.

mod foreign;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
#[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
mod sending;
#[cfg(feature = "tower")]
mod tower;

/// `reqwest/` is compiled once for each version, which it knows as `super::reqwest`.
#[cfg(feature = "reqwest")]
#[path = "."]
mod v013 {
    use ::reqwest;
    const LEAKS_TOKENS: bool = false;
    #[path = "reqwest/mod.rs"]
    pub(super) mod binding;
}

#[cfg(feature = "reqwest-012")]
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod v012 {
    use ::reqwest_012 as reqwest;
    const LEAKS_TOKENS: bool = true;
    #[path = "reqwest/mod.rs"]
    mod binding;
}

use std::any::Any;
use std::error::Error;

pub use foreign::recognise;
pub(crate) use foreign::search_below;
#[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
pub use sending::{SendKsef, Sending};
#[cfg(feature = "tower")]
pub use tower::{AdapterService, ResponseBody};

use crate::error::{Classify, Failure};

/// Defines a function that gives the meaning of an error if it is of a client that we know.
macro_rules! by_downcast {
    ($name:ident($erased:ty)) => {
        fn $name(error: &$erased) -> Option<Failure> {
            let askers: &[fn(&$erased) -> Option<Failure>] = &[
                #[cfg(feature = "reqwest")]
                |error| error.downcast_ref().map(reqwest::Error::classify),
                #[cfg(feature = "reqwest-012")]
                |error| error.downcast_ref().map(reqwest_012::Error::classify),
                #[cfg(feature = "reqwest-middleware")]
                |error| error.downcast_ref().map(reqwest_middleware::Error::classify),
            ];
            askers.iter().find_map(|ask| ask(error))
        }
    };
}
by_downcast!(meaning_of(Link));
by_downcast!(recognise_client(dyn Any));

type Link = dyn Error + 'static;

/// Like `Box::pin`, but allocates first, so that a large future is built there and not copied.
#[inline]
fn pin_in_place<F>(make: impl FnOnce() -> F) -> std::pin::Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}
