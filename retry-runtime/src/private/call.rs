//! The driver, as the attribute's loop uses it.

use std::borrow::Borrow;

use crate::call::{Call, Controls, Ending, Fallible, NoControls};
use crate::plan::Plan;
use crate::{Breaker, Failure, KsefApiError, Limiter, Retry, RetryPolicy};

/// A call that the library never has to hold back or cut off.
#[inline]
pub fn plain(plan: &'static Plan) -> Call<&'static Plan, NoControls> {
    Call::new(plan, NoControls)
}

#[inline]
pub fn controlled(plan: &'static Plan) -> Call<&'static Plan, Controls> {
    Call::new(plan, Controls::default())
}

impl Call<&'static Plan, NoControls> {
    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.settle_attempt(ending, None::<fn(KsefApiError) -> R::Error>, classify, on_retry)
    }
}

impl<P: Borrow<Plan>> Call<P, Controls> {
    /// For a call whose policy is set at run time.
    #[inline]
    pub fn with_own_plan(self) -> Call<Plan, Controls> {
        Call::new(self.plan.borrow().clone(), self.controls)
    }

    #[inline]
    pub fn limit(&mut self, limiter: &Limiter) {
        self.controls.gates_mut().set_limiter(limiter.clone());
    }

    #[inline]
    pub fn breaker(&mut self, breaker: &Breaker) {
        self.controls.gates_mut().set_breaker(breaker.clone());
    }

    #[inline]
    pub fn settle<R: Fallible>(
        &mut self,
        ending: Ending<R>,
        convert: impl FnMut(KsefApiError) -> R::Error,
        classify: impl FnOnce(&R::Error) -> Failure,
        on_retry: impl FnOnce(&R::Error, &Retry),
    ) -> Option<R> {
        self.settle_attempt(ending, Some(convert), classify, on_retry)
    }
}

impl Call<Plan, Controls> {
    #[inline]
    pub fn policy(&mut self, policy: &RetryPolicy) {
        self.plan.policy = *policy;
    }
}
