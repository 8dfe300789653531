//! The ways in which each attempt can get an argument. `probe` picks one by the argument's type.
//!
//! They all have the same methods, so that generated code need not know which it has.

use std::fmt::Debug;
use std::pin::Pin;

use super::never;
use super::spare::{NoSpare, Spare};

#[derive(Clone, Copy)]
pub struct Copied;
#[derive(Clone, Copy)]
pub struct Cloned;
#[derive(Clone, Copy)]
pub struct Reborrowed;
/// The argument cannot be copied, so every attempt borrows it.
#[derive(Clone, Copy)]
pub struct Lent;
/// A reader, an iterator or a stream that cannot be cloned.
#[derive(Clone, Copy)]
pub struct OneShot;
/// A `&mut` to a writer.
#[derive(Clone, Copy)]
pub struct Sink;

macro_rules! allow {
    ($($way:ident: $($allowed:ident)*;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl<T> $allowed<T> for $way {}
    )*)*};
}

allow! {
    Copied: Reusable Rewritable CloneToMove CloneToChange;
    Cloned: Reusable Rewritable CloneToMove CloneToChange;
    Reborrowed: Reusable Rewritable CloneToMove CloneToChange;
    Lent: Reusable Rewritable;
    OneShot: Rewritable CloneToMove CloneToChange;
    Sink: Reusable CloneToMove CloneToChange;
}

// Generated code calls these to state what the body does with an argument. They fail to compile
// where a retry would lose data. The bounds are on `W`, since for a bound on `T` the compiler would
// advise the user to implement these hidden traits.

pub fn read<T, W: Reusable<T>>(_: &T, _: W) {}

pub fn used<T, W: Reusable<T> + Rewritable<T>>(_: &T, _: W) {}

pub fn moved<T, W: Reusable<T> + Rewritable<T> + CloneToMove<T>>(_: &T, way: W) -> W {
    way
}

pub fn changed<T, W: Reusable<T> + Rewritable<T> + CloneToChange<T>>(_: &T, _: W) {}

macro_rules! by_clone {
    ($($way:ident)*) => {$(
        impl $way {
            pub fn spare<T: Clone>(self, argument: &T) -> Spare<T> {
                Spare::of(argument)
            }

            /// A handle that outlives an option's use of the argument.
            pub fn share<T: Clone>(self, argument: &T) -> T {
                argument.clone()
            }

            /// In place of moving a field out of an argument.
            pub fn field<T: Clone>(self, field: &T) -> T {
                field.clone()
            }

            /// A value for one attempt to move or change.
            pub fn own<T: Clone>(self, argument: &mut T) -> T {
                argument.clone()
            }
        }
    )*};
}
by_clone!(Copied Cloned);

macro_rules! by_borrow {
    ($($way:ident)*) => {$(
        impl $way {
            pub fn spare<T>(self, _: &T) -> NoSpare {
                NoSpare
            }

            pub fn share<T>(self, argument: &T) -> &T {
                argument
            }

            pub fn field<T>(self, _: &T) -> T {
                never()
            }
        }
    )*};
}
by_borrow!(Reborrowed Lent OneShot Sink);

impl Reborrowed {
    pub fn own<T: UniqueBorrow>(self, argument: &mut T) -> T::Short<'_> {
        argument.reborrow()
    }
}

// These ways cannot give an owned value. `moved`, `changed` or `used` has already reported that, so
// `own` exists only to prevent a second error.
macro_rules! refused {
    ($($way:ident)*) => {$(
        impl $way {
            pub fn own<T>(self, _: &mut T) -> T {
                never()
            }
        }
    )*};
}
refused!(Lent OneShot Sink);

impl Cloned {
    /// A value on which to look up a method, to see whether it takes `self` by value. Only a
    /// `Cloned` argument needs that, since only its spare copy has a cost.
    pub fn specimen<T>(self, _: &T) -> T {
        never()
    }
}

macro_rules! no_specimen {
    ($($way:ident)*) => {$(
        impl $way {
            pub fn specimen<T>(self, _: &T) -> Lent {
                Lent
            }
        }
    )*};
}
no_specimen!(Copied Reborrowed Lent OneShot Sink);

/// Hides that an `impl Into<T>` is now a `T`, so that `.into()` is inferred as before.
pub fn still_into<T>(converted: T) -> impl Into<T> {
    converted
}

pub fn still_into_and_debug<T: Debug>(converted: T) -> impl Into<T> + Debug {
    converted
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
    message = "the body moves this, so each attempt needs its own, but `{T}` is not `Clone`",
    label = "a retry would find it gone",
    note = "derive `Clone` for the type, or add `+ Clone` to its bounds",
    note = "or borrow the argument with `&`, or take a closure that makes the value"
)]
pub trait CloneToMove<T> {}

#[diagnostic::on_unimplemented(
    message = "this argument is `mut`, so each attempt needs its own, but `{T}` is not `Clone`",
    label = "a retry would see the last attempt's changes",
    note = "derive `Clone` for the type, or add `+ Clone` to its bounds",
    note = "if a retry is meant to see the changes, name the argument in `carry_over = [...]`"
)]
pub trait CloneToChange<T> {}

#[diagnostic::on_unimplemented(
    message = "`{T}` gives its data only once, so a retry would find it gone",
    label = "a reader, an iterator or a stream that cannot be cloned",
    note = "read it beforehand and pass the data, or take a closure that opens it anew",
    note = "if a retry is meant to go on where the last attempt stopped, name the argument in `carry_over = [...]`"
)]
pub trait Reusable<T> {}

#[diagnostic::on_unimplemented(
    message = "`{T}` is a writer, so a retry would find it half written",
    label = "a failed attempt's bytes would stay in it",
    note = "return the data and write it in the caller, or open the writer inside the function",
    note = "if a retry goes on where the last attempt stopped, or empties it first, name the argument in `carry_over = [...]`"
)]
pub trait Rewritable<T> {}
