//! Gives each attempt its owned arguments: reborrowed, cloned or lent, by what the type allows.
//!
//! `probe(&arg).way()` picks the way through `Deref` layers, as in `known.rs`. The macro then
//! calls the method for what the body does with the argument:
//!
//! - `moved`, `changed`: it needs a value of its own.
//! - `dotted`: it only reaches into it, with `.` or a call.
//! - `whole`: it also matches on it or takes its address, so no wrapper will do.
//! - `shared`, `shared_owned`: an option borrows it for the whole call.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;

pub struct IfUniqueBorrow<T>(IfClone<T>);
pub struct IfClone<T>(IfIterator<T>);
pub struct IfIterator<T>(PhantomData<fn(T)>);

pub struct Reborrow;
pub struct Duplicate;
pub struct LendIterator;
pub struct Lend;

#[inline]
pub fn probe<T>(_: &T) -> IfUniqueBorrow<T> {
    IfUniqueBorrow(IfClone(IfIterator(PhantomData)))
}

macro_rules! layer {
    ($layer:ident<$($bound:ident)?> gives $way:ident, else $next:ty: |$this:ident| $deref:expr) => {
        impl<T $(: $bound)?> $layer<T> {
            #[inline]
            pub fn way(&self) -> $way {
                $way
            }
        }

        impl<T> Deref for $layer<T> {
            type Target = $next;

            #[inline]
            fn deref(&self) -> &$next {
                let $this = self;
                $deref
            }
        }
    };
}

layer!(IfUniqueBorrow<UniqueBorrow> gives Reborrow, else IfClone<T>: |this| &this.0);
layer!(IfClone<Clone> gives Duplicate, else IfIterator<T>: |this| &this.0);
layer!(IfIterator<Iterator> gives LendIterator, else Lend: |_this| &Lend);

/// Defines methods that differ only in name.
macro_rules! methods {
    ($($name:ident),+: $signature:tt) => {$(methods!(@one $name $signature);)+};
    (@one $name:ident [<$($bound:ident)?> |$argument:ident: $input:ty| -> $output:ty $body:block]) => {
        #[inline]
        pub fn $name<T $(: $bound)?>(self, $argument: $input) -> $output $body
    };
}

impl Reborrow {
    methods!(moved, changed, dotted, whole: [<UniqueBorrow> |it: &mut T| -> T::Short<'_> { it.reborrow() }]);
    methods!(shared: [<> |it: &T| -> &T { it }]);
}

impl Duplicate {
    methods!(moved, changed, dotted, whole: [<Clone> |it: &mut T| -> T { it.clone() }]);
    methods!(shared, shared_owned: [<Clone> |it: &T| -> T { it.clone() }]);
}

macro_rules! lending {
    ($($way:ident),*) => {$(
        impl $way {
            methods!(moved: [<CloneToMove> |it: &mut T| -> T { it.duplicate() }]);
            methods!(changed: [<CloneToChange> |it: &mut T| -> T { it.duplicate() }]);
            methods!(dotted: [<> |it: &mut T| -> NotClone<'_, T> { NotClone(it) }]);
            methods!(shared: [<> |it: &T| -> &T { it }]);
            methods!(shared_owned: [<CloneToMove> |it: &T| -> T { it.duplicate() }]);
        }
    )*};
}
lending!(Lend, LendIterator);

impl Lend {
    #[inline]
    pub fn way(&self) -> Self {
        Self
    }

    methods!(whole: [<> |it: &mut T| -> &mut T { it }]);
}

impl LendIterator {
    methods!(whole: [<> |it: &mut T| -> NotClone<'_, T> { NotClone(it) }]);
}

pub trait UniqueBorrow {
    type Short<'a>
    where
        Self: 'a;

    fn reborrow(&mut self) -> Self::Short<'_>;
}

impl<T: ?Sized> UniqueBorrow for &mut T {
    type Short<'a>
        = &'a mut T
    where
        Self: 'a;

    fn reborrow(&mut self) -> &mut T {
        self
    }
}

impl<T: ?Sized> UniqueBorrow for Pin<&mut T> {
    type Short<'a>
        = Pin<&'a mut T>
    where
        Self: 'a;

    fn reborrow(&mut self) -> Pin<&mut T> {
        self.as_mut()
    }
}

impl<T: ?Sized> UniqueBorrow for Option<&mut T> {
    type Short<'a>
        = Option<&'a mut T>
    where
        Self: 'a;

    fn reborrow(&mut self) -> Option<&mut T> {
        self.as_deref_mut()
    }
}

#[diagnostic::on_unimplemented(
    message = "the body moves this argument, so each attempt needs its own, but `{Self}` is not `Clone`",
    label = "a retry would find it gone",
    note = "make the type `Clone`, borrow the argument with `&`, or take a closure that makes the value"
)]
pub trait CloneToMove: Sized {
    fn duplicate(&self) -> Self;
}

#[diagnostic::on_unimplemented(
    message = "this argument is `mut`, so each attempt needs its own, but `{Self}` is not `Clone`",
    label = "a retry would see the last attempt's changes",
    note = "make the type `Clone`, or take it as `&mut` if changes are meant to carry over"
)]
pub trait CloneToChange: Sized {
    fn duplicate(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> CloneToMove for T {
    fn duplicate(&self) -> Self {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone> CloneToChange for T {
    fn duplicate(&self) -> Self {
        self.clone()
    }
}

/// A `&mut T` without that type's own impls. With a bare `&mut`, `items.collect()` would compile,
/// and the next attempt would find the iterator or stream used up. Its name shows in the error.
pub struct NotClone<'a, T>(&'a mut T);

/// Takes `&arg` back to the argument's own type. For `NotClone`, the inherent method wins.
pub trait Unwrap {
    #[inline]
    fn __ksef_unwrap(&self) -> &Self {
        self
    }
}

impl<T> Unwrap for T {}

impl<T> NotClone<'_, T> {
    #[inline]
    pub fn __ksef_unwrap(&self) -> &T {
        self.0
    }
}

impl<T> Deref for NotClone<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> DerefMut for NotClone<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0
    }
}

macro_rules! forward_formats {
    ($($format:ident)*) => {$(
        impl<T: fmt::$format> fmt::$format for NotClone<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    )*};
}
forward_formats!(Debug Display LowerHex UpperHex Binary Octal LowerExp UpperExp Pointer);
