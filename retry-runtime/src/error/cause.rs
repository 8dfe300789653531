//! The inside of a `KsefApiError`.
//!
//! It is also the error's `source()`. `#[error(transparent)]` hides an error from a search of the
//! chain, but not that error's source, so the search can always find this.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{io, iter};

use super::ErrorKind;
use crate::failure::Fate;
use crate::sync::lock;

/// Clones are handles on the same error, through which a call writes its `History`.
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
    pub(crate) fate: Fate,
    pub(crate) message: String,
    pub(crate) status: Option<u16>,
    pub(crate) request_id: Option<String>,
    pub(crate) detail_code: Option<String>,
    pub(crate) details: Vec<String>,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) context: BTreeMap<String, String>,
}

/// What the calls that the error passed through made of it.
#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub(crate) struct History {
    pub(crate) attempts: u32,
    pub(crate) maybe_processed: bool,
    /// It comes from a write that may have taken effect, and no call has vouched for that.
    pub(crate) from_write: bool,
    /// A call retried it and gave up.
    pub(crate) given_up: bool,
    /// It is a 429 and has blocked a limiter.
    pub(crate) has_blocked: bool,
    /// The breaker that has counted it, so that an outer call with the same one does not.
    pub(crate) reported_to: Option<usize>,
}

impl Cause {
    pub(super) fn new(facts: Facts, history: History) -> Self {
        let history = Mutex::new(history);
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

    /// A copy with a history of its own.
    pub(super) fn detached(&self) -> Self {
        Self(Arc::new(Inner::clone(&self.0)))
    }
}

impl Clone for Inner {
    fn clone(&self) -> Self {
        let history = Mutex::new(*lock(&self.history));
        Self { facts: self.facts.clone(), history }
    }
}

impl Error for Cause {}

/// `error` and its sources, outermost first.
pub(crate) fn chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // Far beyond any real chain; it ends one that loops.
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
