//! The inside of a `KsefApiError`.
//!
//! `Cause` is also the error's `source()`. `#[error(transparent)]` hides an error from a search of
//! the chain, but not that error's source, so a search always finds the `Cause`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, iter};

use super::{Delivery, ErrorKind, Report};
use crate::sync::lock;
use crate::text::Masker;

/// Clones are handles on the same error. A call has only `&E`, and writes its count of attempts,
/// its flags and its report through such a handle.
#[derive(Clone)]
pub(crate) struct Cause(Arc<Inner>);

struct Inner {
    facts: Facts,
    attempts: AtomicU32,
    flags: AtomicU8,
    report: Mutex<Report>,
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

/// State that is kept in the error and not in a ledger, since the error may move to another task.
#[derive(Clone, Copy)]
pub(crate) enum Flag {
    MaybeProcessed = 1,
    /// The error comes from a write that may have taken effect, and no call has vouched for it.
    FromWrite = 2,
}

impl Cause {
    pub(super) fn new(facts: Facts) -> Self {
        let flags =
            if facts.delivery == Delivery::Unknown { Flag::MaybeProcessed as u8 } else { 0 };
        Self(Arc::new(Inner {
            facts,
            attempts: 1.into(),
            flags: flags.into(),
            report: Mutex::default(),
        }))
    }

    pub(crate) fn facts(&self) -> &Facts {
        &self.0.facts
    }

    pub(super) fn facts_mut(&mut self) -> &mut Facts {
        &mut Arc::make_mut(&mut self.0).facts
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.0.attempts.load(Relaxed)
    }

    pub(crate) fn set_attempts(&self, attempts: u32) {
        self.0.attempts.store(attempts, Relaxed);
    }

    pub(crate) fn report(&self) -> Report {
        lock(&self.0.report).clone()
    }

    pub(crate) fn set_report(&self, report: Report) {
        *lock(&self.0.report) = report;
    }

    pub(crate) fn has(&self, flag: Flag) -> bool {
        self.0.flags.load(Relaxed) & flag as u8 != 0
    }

    pub(crate) fn raise(&self, flag: Flag) {
        self.0.flags.fetch_or(flag as u8, Relaxed);
    }

    pub(crate) fn lower(&self, flag: Flag) {
        self.0.flags.fetch_and(!(flag as u8), Relaxed);
    }

    /// A copy with a count and flags of its own.
    pub(super) fn detached(&self) -> Self {
        Self(Arc::new(Inner::clone(&self.0)))
    }
}

impl Clone for Inner {
    fn clone(&self) -> Self {
        Self {
            facts: self.facts.clone(),
            attempts: self.attempts.load(Relaxed).into(),
            flags: self.flags.load(Relaxed).into(),
            report: lock(&self.report).clone().into(),
        }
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
