//! The `classify` and `on_retry` of `with_http_retry`: a closure, or a default of no size.

use std::any::Any;
use std::error::Error;

use super::rules::Retry;
use crate::error::{Cause, KsefApiError};
use crate::failure::{Classify, Failure};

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
        self(error).informed_by(as_error(error).and_then(Cause::find).map(Failure::from))
    }
}

impl<E, F: FnMut(&E, &Retry)> Observer<E> for F {
    fn on_retry(&mut self, error: &E, retry: &Retry) {
        self(error, retry);
    }
}

/// Generic code cannot ask whether a type is an `Error`, but it can know the usual ones.
fn as_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    #[cfg(feature = "anyhow")]
    if let Some(error) = error.downcast_ref::<anyhow::Error>() {
        return Some(error.as_ref());
    }
    None.or_else(|| Some(error.downcast_ref::<KsefApiError>()? as _))
        .or_else(|| Some(&**error.downcast_ref::<Box<dyn Error>>()? as _))
        .or_else(|| Some(&**error.downcast_ref::<Box<dyn Error + Send + Sync>>()? as _))
}
