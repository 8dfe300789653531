//! Asks an error of any type what the library knows of it.
//!
//! Method lookup skips an `impl` whose bounds do not hold and goes on through `Deref`, so each
//! probe answers by the first of its layers that applies.

use std::error::Error;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::clients;
use crate::error::{Classify, Failure, KsefApiError};
use crate::fallible::Fallible;

pub struct ByTrait<'a, E: ?Sized, Next>(&'a E, Next);
pub struct ByChain<'a, E>(&'a E);
pub struct Unknown;

/// Answers by `Classify`.
pub fn classified<E: ?Sized>(error: &E) -> ByTrait<'_, E, &'static Unknown> {
    ByTrait(error, &Unknown)
}

/// Answers by `Classify`, or else by the source chain.
pub fn known<E>(error: &E) -> ByTrait<'_, E, ByChain<'_, E>> {
    ByTrait(error, ByChain(error))
}

/// Answers by the source chain.
pub fn sources<E>(error: &E) -> ByChain<'_, E> {
    ByChain(error)
}

impl<E: Classify + ?Sized, Next> ByTrait<'_, E, Next> {
    pub fn failure(&self) -> Option<Failure> {
        Some(self.0.classify())
    }
}

// Method lookup ignores lifetimes, so a `'static` bound here would turn a borrowing error type into
// a compile error. Without it the error itself cannot be downcast, so the search starts at its source.
impl<E: Error> ByChain<'_, E> {
    pub fn failure(&self) -> Option<Failure> {
        clients::search_below(self.0, self.0.source()?)
    }
}

impl Unknown {
    pub fn if_any<E>(&self) -> Option<fn(KsefApiError) -> E> {
        None
    }

    pub fn failure(&self) -> Option<Failure> {
        None
    }
}

impl<E: ?Sized, Next> Deref for ByTrait<'_, E, Next> {
    type Target = Next;

    fn deref(&self) -> &Next {
        &self.1
    }
}

impl<E> Deref for ByChain<'_, E> {
    type Target = Unknown;

    fn deref(&self) -> &Unknown {
        &Unknown
    }
}

pub fn inform(verdict: Failure, known: Option<Failure>) -> Failure {
    verdict.informed_by(known)
}

pub struct Conversion<R>(PhantomData<R>);

/// Answers how the error of `R` is made from the library's own, if it can be.
pub fn conversion<R>() -> Conversion<R> {
    Conversion(PhantomData)
}

impl<R: Fallible<Error: From<KsefApiError>>> Conversion<R> {
    pub fn if_any(&self) -> Option<fn(KsefApiError) -> R::Error> {
        Some(From::from)
    }
}

impl<R> Deref for Conversion<R> {
    type Target = Unknown;

    fn deref(&self) -> &Unknown {
        &Unknown
    }
}
