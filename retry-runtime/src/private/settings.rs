//! The attribute's fixed options, on their way to a constant `Plan`.
//!
//! Generated code names only the options that were written, which keeps it quick to compile.

use std::any::type_name;
use std::borrow::Cow;

use crate::plan::{Kind, Plan};
use crate::policy::{PolicyError, RetryPolicy, RetryPolicyBuilder, Setting};
use crate::telemetry::Name;

#[must_use]
pub struct Settings {
    policy: Result<RetryPolicy, PolicyError>,
    name: Name,
    retry_codes: &'static [u32],
    idempotent: Option<bool>,
    starts_over: bool,
    resumes: bool,
}

impl RetryPolicyBuilder {
    /// `Site` is a type declared inside the function, whose path names the function.
    #[doc(hidden)]
    pub const fn settings<Site>(self) -> Settings {
        Settings {
            policy: self.build(),
            name: Name::Inside(type_name::<Site>),
            retry_codes: &[],
            idempotent: None,
            starts_over: false,
            resumes: false,
        }
    }
}

impl Settings {
    pub const fn name(self, name: &'static str) -> Self {
        Self { name: Name::Given(name), ..self }
    }

    pub const fn retry_codes(self, retry_codes: &'static [u32]) -> Self {
        Self { retry_codes, ..self }
    }

    pub const fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent: Some(idempotent), ..self }
    }

    pub const fn start_over(self, starts_over: bool) -> Self {
        Self { starts_over, ..self }
    }

    pub const fn resumes(self) -> Self {
        Self { resumes: true, ..self }
    }

    /// Stops compilation, at the caller's span, if `setting` is what makes the policy invalid.
    #[track_caller]
    pub const fn blame(&self, setting: Setting) {
        if let Err(error) = &self.policy {
            assert!(error.setting() as u8 != setting as u8, "{}", error.message());
        }
    }

    pub const fn plan(self) -> Plan {
        let Self { policy, name, retry_codes, idempotent, starts_over, resumes } = self;
        let Ok(policy) = policy else { panic!("`blame` has stopped compilation") };
        Plan {
            name,
            policy,
            retry_codes: Cow::Borrowed(retry_codes),
            idempotent,
            starts_over,
            resumes,
            kind: Kind::Call,
        }
    }
}
