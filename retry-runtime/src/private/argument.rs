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
pub struct Otherwise;

#[inline]
pub fn probe<T>(_: &T) -> IfUniqueBorrow<T> {
    IfUniqueBorrow(IfClone(IfIterator(PhantomData)))
}

impl<T: UniqueBorrow> IfUniqueBorrow<T> {
    pub fn way(&self) -> Reborrow {
        Reborrow
    }
}

impl<T: Clone> IfClone<T> {
    pub fn way(&self) -> Duplicate {
        Duplicate
    }
}

impl<T: Iterator> IfIterator<T> {
    pub fn way(&self) -> Lend<true> {
        Lend
    }
}

impl Otherwise {
    pub fn way(&self) -> Lend<false> {
        Lend
    }
}

impl<T> Deref for IfUniqueBorrow<T> {
    type Target = IfClone<T>;

    fn deref(&self) -> &IfClone<T> {
        &self.0
    }
}

impl<T> Deref for IfClone<T> {
    type Target = IfIterator<T>;

    fn deref(&self) -> &IfIterator<T> {
        &self.0
    }
}

impl<T> Deref for IfIterator<T> {
    type Target = Otherwise;

    fn deref(&self) -> &Otherwise {
        &Otherwise
    }
}

pub struct Reborrow;
pub struct Duplicate;
pub struct Lend<const IS_ITERATOR: bool>;

/// A type that can be reborrowed or cloned is, whatever the body does with it.
macro_rules! for_any_use {
    ($($method:ident)*) => {$(
        impl Reborrow {
            pub fn $method<T: UniqueBorrow>(self, argument: &mut T) -> T::Short<'_> {
                argument.reborrow()
            }
        }

        impl Duplicate {
            pub fn $method<T: Clone>(self, argument: &mut T) -> T {
                argument.clone()
            }
        }
    )*};
}
for_any_use!(moved changed dotted whole);

impl Reborrow {
    pub fn shared<T>(self, argument: &T) -> &T {
        argument
    }
}

impl Duplicate {
    pub fn shared<T: Clone>(self, argument: &T) -> T {
        argument.clone()
    }

    pub fn shared_owned<T: Clone>(self, argument: &T) -> T {
        argument.clone()
    }
}

impl<const IS_ITERATOR: bool> Lend<IS_ITERATOR> {
    pub fn moved<T: CloneToMove>(self, argument: &mut T) -> T {
        argument.duplicate()
    }

    pub fn changed<T: CloneToChange>(self, argument: &mut T) -> T {
        argument.duplicate()
    }

    pub fn dotted<T>(self, argument: &mut T) -> NotClone<'_, T> {
        NotClone(argument)
    }

    pub fn shared<T>(self, argument: &T) -> &T {
        argument
    }

    pub fn shared_owned<T: CloneToMove>(self, argument: &T) -> T {
        argument.duplicate()
    }
}

impl Lend<false> {
    pub fn whole<T>(self, argument: &mut T) -> &mut T {
        argument
    }
}

impl Lend<true> {
    pub fn whole<T>(self, argument: &mut T) -> NotClone<'_, T> {
        NotClone(argument)
    }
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
