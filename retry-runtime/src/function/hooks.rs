//! The options that take a function: each is a closure, or a default of no size.

use std::marker::PhantomData;

use crate::call::Retry;
use crate::clients::recognise;
use crate::error::{Classify, Failure, KsefApiError};
use crate::fallible::Fallible;

#[doc(hidden)]
pub trait Classifier<E> {
    fn classify(&self, error: &E) -> Failure;
}

#[doc(hidden)]
pub trait Observer<E> {
    fn on_retry(&mut self, error: &E, retry: &Retry);
}

#[diagnostic::on_unimplemented(
    message = "`{E}` cannot hold the error with which `with_http_retry` may end the call",
    note = "add `.into_error(|error| ...)`, which turns a `KsefApiError` into your error type",
    note = "for a type of your own, implementing `From<KsefApiError>` does the same"
)]
#[doc(hidden)]
pub trait Converter<E> {
    fn convert(&self, error: KsefApiError) -> E;
}

pub struct Unset;

// Each of these holds a closure with the function that calls it, so its bounds are checked once,
// where it is wrapped. A future's bounds then need not name a closure's signature, which the
// compiler fails to prove inside `tokio::spawn` for a closure that borrows.

pub struct Operation<F, Fut>(pub(super) F, pub(super) fn(&mut F) -> Fut);
pub struct Classifying<F, E>(F, fn(&F, &E) -> Failure);
pub struct Observing<F, E>(F, fn(&mut F, &E, &Retry));
pub struct Converting<F, E>(F, fn(&F, KsefApiError) -> E);

/// The hooks of a function that returns `R`, which gives closures the types of their parameters.
#[doc(hidden)]
pub struct Hooks<R>(PhantomData<R>);

impl<R: Fallible> Hooks<R> {
    pub fn classify<F: Fn(&R::Error) -> Failure>(classify: F) -> Classifying<F, R::Error> {
        Classifying(classify, |classify, error| classify(error))
    }

    pub fn on_retry<F: FnMut(&R::Error, &Retry)>(on_retry: F) -> Observing<F, R::Error> {
        Observing(on_retry, |on_retry, error, retry| on_retry(error, retry))
    }

    pub fn into_error<F: Fn(KsefApiError) -> R::Error>(convert: F) -> Converting<F, R::Error> {
        Converting(convert, |convert, error| convert(error))
    }
}

impl<F: Fn(&E) -> Failure, E: 'static> Classifying<F, E> {
    /// Adds what the library knows of the error, as the attribute does in the user's own code.
    pub(super) fn informed(classify: F) -> Self {
        Self(classify, |classify, error| classify(error).informed_by(recognise(error)))
    }
}

impl<E: Classify> Classifier<E> for Unset {
    fn classify(&self, error: &E) -> Failure {
        error.classify()
    }
}

impl<E> Observer<E> for Unset {
    fn on_retry(&mut self, _: &E, _: &Retry) {}
}

#[diagnostic::do_not_recommend]
impl<E: From<KsefApiError>> Converter<E> for Unset {
    fn convert(&self, error: KsefApiError) -> E {
        error.into()
    }
}

impl<E, F> Classifier<E> for Classifying<F, E> {
    fn classify(&self, error: &E) -> Failure {
        (self.1)(&self.0, error)
    }
}

impl<E, F> Observer<E> for Observing<F, E> {
    fn on_retry(&mut self, error: &E, retry: &Retry) {
        (self.1)(&mut self.0, error, retry);
    }
}

#[diagnostic::do_not_recommend]
impl<E, F> Converter<E> for Converting<F, E> {
    fn convert(&self, error: KsefApiError) -> E {
        (self.1)(&self.0, error)
    }
}
