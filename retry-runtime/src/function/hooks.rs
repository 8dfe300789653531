//! The hooks of `with_http_retry`: each is a closure, or a default of no size.

use crate::call::Retry;
use crate::clients::recognise;
use crate::error::{Classify, Failure, KsefApiError};

pub trait Classifier<E> {
    fn classify(&self, error: &E) -> Failure;
}

pub trait Observer<E> {
    fn on_retry(&mut self, error: &E, retry: &Retry);
}

#[diagnostic::on_unimplemented(
    message = "`{E}` cannot hold the error with which `with_http_retry` may end the call",
    note = "add `.into_error(|error| ...)`, which turns a `KsefApiError` into your error type",
    note = "for a type of your own, implementing `From<KsefApiError>` does the same"
)]
pub trait Converter<E> {
    fn convert(&self, error: KsefApiError) -> E;
}

pub struct Unset;

/// A closure, with the function that calls it. A future's bounds then need not name a closure's
/// signature, which the compiler fails to prove inside `tokio::spawn` for one that borrows.
pub struct Hook<F, Call>(pub(super) F, pub(super) Call);

pub type Classifying<F, E> = Hook<F, fn(&F, &E) -> Failure>;
pub type Observing<F, E> = Hook<F, fn(&mut F, &E, &Retry)>;
pub type Converting<F, E> = Hook<F, fn(&F, KsefApiError) -> E>;

pub(super) fn classifying<E: 'static, F: Fn(&E) -> Failure>(classify: F) -> Classifying<F, E> {
    Hook(classify, |classify, error| classify(error).informed_by(recognise(error)))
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
