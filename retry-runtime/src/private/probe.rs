//! Finds out what can be done with an argument, by its type.
//!
//! `probe(&arg).way()` answers by the first layer whose bounds hold: method lookup skips an `impl`
//! that does not apply, and goes on through `Deref`.

use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

use super::ways::{Cloned, Copied, Lent, OneShot, Reborrowed, Sink, UniqueBorrow};

macro_rules! layers {
    ($last:ident => $way:ident;) => {
        pub struct $last<T>(PhantomData<fn(T)>);

        impl<T> $last<T> {
            pub fn way(&self) -> $way {
                $way
            }
        }
    };
    ($layer:ident: $bound:path => $way:ident; $next:ident $($rest:tt)*) => {
        pub struct $layer<T>(PhantomData<fn(T)>);

        impl<T: $bound> $layer<T> {
            pub fn way(&self) -> $way {
                $way
            }
        }

        impl<T> Deref for $layer<T> {
            type Target = $next<T>;

            fn deref(&self) -> &$next<T> {
                &$next(PhantomData)
            }
        }

        layers!($next $($rest)*);
    };
}

macro_rules! unique_borrows {
    ($($name:ident: $of:path;)*) => {$(
        pub trait $name {}
        impl<W: $of + ?Sized> $name for &mut W {}
        impl<W: $of + ?Sized> $name for Pin<&mut W> {}
    )*};
}

unique_borrows! {
    ToWrite: std::io::Write;
    ToTokioWrite: tokio::io::AsyncWrite;
    ToFuturesWrite: futures_io::AsyncWrite;
}

layers! {
    IfCopy: Copy => Copied;
    IfClone: Clone => Cloned;
    IfRead: std::io::Read => OneShot;
    IfIterator: Iterator => OneShot;
    IfStream: futures_core::Stream => OneShot;
    IfTokioRead: tokio::io::AsyncRead => OneShot;
    IfFuturesRead: futures_io::AsyncRead => OneShot;
    IfWrite: ToWrite => Sink;
    IfTokioWrite: ToTokioWrite => Sink;
    IfFuturesWrite: ToFuturesWrite => Sink;
    IfUniqueBorrow: UniqueBorrow => Reborrowed;
    Otherwise => Lent;
}

pub fn probe<T>(_: &T) -> IfCopy<T> {
    IfCopy(PhantomData)
}

/// For an `Option<&mut T>`.
pub fn probe_inside<T>(_: &Option<T>) -> IfCopy<T> {
    IfCopy(PhantomData)
}

/// For a `&File`, whose copies all share one position.
pub fn probe_handle<T>(_: &T) -> IfRead<T> {
    IfRead(PhantomData)
}

/// For an argument in `carry_over`.
pub fn probe_carried<T>(_: &T) -> IfUniqueBorrow<T> {
    IfUniqueBorrow(PhantomData)
}

/// The return type of a probe method. Generated code gives the probe the name of a method that the
/// body calls. Which of the two method lookup picks shows how the real one takes `self`.
pub struct Fallback;

/// Clippy wants this of whatever a method named `iter` returns.
impl Iterator for Fallback {
    type Item = ();

    fn next(&mut self) -> Option<()> {
        None
    }
}

/// Nested pairs, as in `(Fallback, (Fallback, ()))`.
pub trait AllFellBack {}
impl AllFellBack for () {}
impl<Rest: AllFellBack> AllFellBack for (Fallback, Rest) {}

pub struct Returned<R>(PhantomData<fn(R)>);
pub struct SomethingElse;

/// The type that `calls` returns. It is never run.
pub fn returned<R>(_calls: impl FnOnce() -> R) -> Returned<R> {
    Returned(PhantomData)
}

impl<R: AllFellBack> Returned<R> {
    /// No method takes the argument by value, so it needs no spare copy.
    pub fn unless_consumed<W>(&self, _: W) -> Lent {
        Lent
    }
}

impl SomethingElse {
    pub fn unless_consumed<W>(&self, way: W) -> W {
        way
    }
}

impl<R> Deref for Returned<R> {
    type Target = SomethingElse;

    fn deref(&self) -> &SomethingElse {
        &SomethingElse
    }
}
