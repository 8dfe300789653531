//! The attribute's fixed options, on their way to a constant `Plan`.
//!
//! Generated code names only the options that were written, which keeps it quick to compile.

use std::any::type_name;
use std::borrow::Cow;
use std::mem;

use crate::plan::{Kind, Plan};
use crate::policy::{PolicyError, RetryPolicy, Setting};
use crate::telemetry::Name;

pub struct Built(pub Result<RetryPolicy, PolicyError>);

impl Built {
    /// Stops compilation, at the caller's span, if `setting` is what makes the policy invalid.
    #[track_caller]
    pub const fn blame(&self, setting: Setting) {
        if let Err(error) = &self.0 {
            assert!(error.setting as u8 != setting as u8, "{}", error.message());
        }
    }

    /// `Site` is a type declared inside the function, whose path names the function.
    pub const fn plan<Site>(self) -> Plan {
        let Ok(policy) = self.0 else { panic!("`blame` has stopped compilation") };
        let mut plan = Plan::new(Kind::Call, "", policy);
        plan.name = Name::Inside(type_name::<Site>);
        (plan.starts_over, plan.resumes) = (false, false);
        plan
    }
}

#[expect(clippy::return_self_not_must_use)]
impl Plan {
    pub const fn name(mut self, name: &'static str) -> Self {
        self.name = Name::Given(name);
        self
    }

    pub const fn retry_codes(mut self, codes: &'static [u32]) -> Self {
        // A constant cannot drop a `Cow`, even an empty one.
        mem::forget(mem::replace(&mut self.retry_codes, Cow::Borrowed(codes)));
        self
    }

    pub const fn idempotent(mut self, idempotent: bool) -> Self {
        self.idempotent = Some(idempotent);
        self
    }

    pub const fn start_over(mut self, starts_over: bool) -> Self {
        self.starts_over = starts_over;
        self
    }

    pub const fn resumes(mut self) -> Self {
        self.resumes = true;
        self
    }
}
