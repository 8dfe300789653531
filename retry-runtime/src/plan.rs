//! The settings of an attempt that are plain data.

use std::borrow::Cow;

use crate::policy::RetryPolicy;
use crate::telemetry::Name;

#[doc(hidden)]
#[derive(Clone)]
pub struct Plan {
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    pub(crate) policy: RetryPolicy,
    pub(crate) retry_codes: Cow<'static, [u32]>,
    pub(crate) idempotent: Option<bool>,
    /// An outer loop: it runs its body again even after progress, or after an inner call gave up.
    pub(crate) starts_over: bool,
    /// A new run goes on from the last one's progress.
    pub(crate) resumes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A run of an annotated function or of `with_http_retry`.
    Call,
    /// One check of `poll_until` or of a `Watch`.
    Check,
    /// The work of a `Coalescer`.
    SharedRun,
    /// A sending or a token fetch. What it sends in turn has timing and limiters of its own.
    Barrier,
}

impl Plan {
    /// For the library's own loops, of which `with_http_retry` and polling are outer loops.
    #[inline]
    pub(crate) const fn new(kind: Kind, name: &'static str, policy: RetryPolicy) -> Self {
        let (name, retry_codes) = (Name::Given(name), Cow::Borrowed([].as_slice()));
        let starts_over = matches!(kind, Kind::Call | Kind::Check);
        Self { kind, name, policy, retry_codes, idempotent: None, starts_over, resumes: true }
    }
}
