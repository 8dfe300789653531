//! Bindings to HTTP clients, and the errors of other crates. They translate types and decide nothing.

mod foreign;
#[cfg(feature = "reqwest")]
mod send_ksef;

/// `reqwest/` is compiled once for each version, which it knows as `super::reqwest`.
#[cfg(feature = "reqwest")]
#[path = "."]
mod v013 {
    use ::reqwest;
    #[path = "reqwest/mod.rs"]
    pub(super) mod binding;
}

use std::any::Any;
use std::error::Error;

pub use foreign::recognise;
pub(crate) use foreign::search_below;
#[cfg(feature = "reqwest")]
pub use send_ksef::SendKsef;

use crate::error::{Classify, Failure};

/// The meaning of one link of a source chain, if it is an error of a client that we know.
fn meaning_of(link: &(dyn Error + 'static)) -> Option<Failure> {
    fn as_<E: Classify + Error + 'static>(link: &(dyn Error + 'static)) -> Option<Failure> {
        link.downcast_ref().map(E::classify)
    }
    let askers: &[fn(&(dyn Error + 'static)) -> Option<Failure>] = &[
        #[cfg(feature = "reqwest")]
        as_::<reqwest::Error>,
    ];
    askers.iter().find_map(|ask| ask(link))
}

fn recognise_client(error: &dyn Any) -> Option<Failure> {
    let askers: &[fn(&dyn Any) -> Option<Failure>] = &[
        #[cfg(feature = "reqwest")]
        |error| error.downcast_ref().map(reqwest::Error::classify),
    ];
    askers.iter().find_map(|ask| ask(error))
}
