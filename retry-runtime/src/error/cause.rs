//! The inside of a `KsefApiError`.
//!
//! `Cause` is also the error's `source()`. `#[error(transparent)]` hides an error from a search of
//! the chain, but not that error's source, so a search always finds the `Cause`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, iter};

use super::{Delivery, ErrorKind, KsefApiError, Report};
use crate::sync::lock;
use crate::text::Masker;

/// Clones are handles on the same error. A call has only `&E`, and writes the history through such
/// a handle.
#[derive(Clone)]
pub(crate) struct Cause(Arc<Inner>);

struct Inner {
    facts: Facts,
    history: Mutex<History>,
}

/// What was known when the error was made.
#[derive(Clone)]
pub(crate) struct Facts {
    pub(crate) kind: ErrorKind,
    pub(crate) delivery: Delivery,
    pub(crate) message: String,
    pub(crate) status: Option<u16>,
    pub(crate) request_id: Option<String>,
    pub(crate) detail_code: Option<String>,
    pub(crate) details: Vec<String>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) context: BTreeMap<String, String>,
    #[cfg(feature = "http")]
    pub(crate) response: Option<Arc<super::KsefResponse>>,
    /// What in the texts may be a credential.
    pub(crate) unprinted: Masker,
    pub(crate) verdict: Option<Verdict>,
}

/// What an adapter's `classify` or `retry_codes` made of an error, in place of what its kind says.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub(crate) transient: bool,
    pub(crate) rate_limited: bool,
}

/// What calls have added since. It is kept here, since the error may move to another task.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub(crate) attempts: u32,
    pub(crate) maybe_processed: bool,
    /// The error comes from a write that may have taken effect, and no call has vouched for it.
    pub(crate) from_write: bool,
    pub(crate) report: Report,
}

impl Cause {
    pub(super) fn new(facts: Facts) -> Self {
        let maybe_processed = facts.delivery == Delivery::Unknown;
        let history = History { attempts: 1, maybe_processed, ..History::default() }.into();
        Self(Arc::new(Inner { facts, history }))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.facts
    }

    pub(super) fn facts_mut(&mut self) -> &mut Facts {
        &mut Arc::make_mut(&mut self.0).facts
    }

    pub(crate) fn history(&self) -> MutexGuard<'_, History> {
        lock(&self.0.history)
    }

    /// The same error, with a history of its own from now on.
    pub(crate) fn to_error(&self) -> KsefApiError {
        KsefApiError(Self(Arc::new(Inner::clone(&self.0))))
    }
}

impl Clone for Inner {
    fn clone(&self) -> Self {
        Self { facts: self.facts.clone(), history: lock(&self.history).clone().into() }
    }
}

impl Error for Cause {}

/// `error` and its sources, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // Far beyond any real chain. The bound stops a chain that loops.
    const DEEPEST: usize = 100;
    iter::successors(Some(error), |&error| {
        // The `source()` of an `io::Error` skips the error that it wraps.
        match error.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => error.source(),
        }
    })
    .take(DEEPEST)
}
