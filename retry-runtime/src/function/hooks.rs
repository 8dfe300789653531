//! The `classify` and `on_retry` of `with_http_retry`: a closure, or a default of no size.

use crate::call::Retry;
use crate::failure::{Classify, Failure};
use crate::transport::recognise;

pub trait Classifier<E> {
    fn classify(&self, error: &E) -> Failure;
}

pub trait Observer<E> {
    fn on_retry(&mut self, error: &E, retry: &Retry);
}

pub struct Unset;

impl<E: Classify> Classifier<E> for Unset {
    fn classify(&self, error: &E) -> Failure {
        error.classify()
    }
}

impl<E> Observer<E> for Unset {
    fn on_retry(&mut self, _: &E, _: &Retry) {}
}

impl<E: 'static, F: Fn(&E) -> Failure> Classifier<E> for F {
    fn classify(&self, error: &E) -> Failure {
        self(error).informed_by(recognise(error))
    }
}

impl<E, F: FnMut(&E, &Retry)> Observer<E> for F {
    fn on_retry(&mut self, error: &E, retry: &Retry) {
        self(error, retry);
    }
}
