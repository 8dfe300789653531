//! The settings of a call that are plain data.

use std::borrow::Cow;

use crate::policy::RetryPolicy;
use crate::telemetry::Name;

#[doc(hidden)]
#[derive(Clone)]
pub struct Plan {
    pub(crate) name: Name,
    pub(crate) policy: RetryPolicy,
    pub(crate) retry_codes: Cow<'static, [u32]>,
    pub(crate) idempotent: Option<bool>,
    /// An outer loop: it runs its body again even after progress, or after an inner call gave up.
    pub(crate) starts_over: bool,
    /// Its arguments are carried over, so a new run goes on from the last one's progress.
    pub(crate) resumes: bool,
    pub(crate) role: Role,
}

/// What is being attempted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// An annotated function or `with_http_retry`.
    Function,
    /// A request that is a call in itself: one that an adapter sends outside any other call.
    LoneRequest,
    /// Any other request. It borrows an enclosing call's timing, and has no outcome of its own.
    Request,
    /// One check of `poll_until` or of a `Watch`.
    Check,
    /// The work of a `Coalescer`.
    SharedRun,
    /// A run of an adapter's token source.
    TokenFetch,
}

impl Plan {
    #[inline]
    pub(crate) const fn new(role: Role, name: &'static str, policy: RetryPolicy) -> Self {
        let (name, retry_codes) = (Name::Given(name), Cow::Borrowed([].as_slice()));
        Self {
            name,
            policy,
            retry_codes,
            idempotent: None,
            starts_over: matches!(role, Role::Function | Role::Check),
            resumes: matches!(role, Role::LoneRequest | Role::Request),
            role,
        }
    }
}

impl Role {
    /// Whether it runs a body of the user's again, and lends its timing to the requests inside.
    pub(crate) fn is_call(self) -> bool {
        self == Self::Function
    }

    pub(crate) fn is_request(self) -> bool {
        matches!(self, Self::LoneRequest | Self::Request)
    }
}
