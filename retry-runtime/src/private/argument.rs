//! Gives each attempt its owned arguments, by what their types allow.
//!
//! `probe(&arg).way()` picks the way through `Deref` layers, as in `known.rs`.

use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;

pub struct IfUniqueBorrow<T>(IfClone<T>);
pub struct IfClone<T>(PhantomData<fn(T)>);
pub struct Otherwise;

pub fn probe<T>(_: &T) -> IfUniqueBorrow<T> {
    IfUniqueBorrow(IfClone(PhantomData))
}

impl<T: UniqueBorrow> IfUniqueBorrow<T> {
    pub fn way(&self) -> Lend<true> {
        Lend
    }
}

impl<T: Clone> IfClone<T> {
    pub fn way(&self) -> Duplicate {
        Duplicate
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
    type Target = Otherwise;

    fn deref(&self) -> &Otherwise {
        &Otherwise
    }
}

pub struct Duplicate;
pub struct Lend<const IS_UNIQUE_BORROW: bool>;

impl Duplicate {
    pub fn spare<T: Clone>(self, argument: &T) -> Spare<T> {
        Spare(argument.clone())
    }

    /// A handle that outlives an option's use of the argument.
    pub fn share<T: Clone>(self, argument: &T) -> T {
        argument.clone()
    }

    /// A value for one attempt to move or change.
    pub fn own<T: Clone>(self, argument: &mut T) -> T {
        argument.clone()
    }
}

impl<const IS_UNIQUE_BORROW: bool> Lend<IS_UNIQUE_BORROW> {
    pub fn spare<T>(self, _: &T) -> NoSpare {
        NoSpare
    }

    pub fn share<T>(self, argument: &T) -> &T {
        argument
    }
}

impl Lend<true> {
    pub fn own<T: UniqueBorrow>(self, argument: &mut T) -> T::Short<'_> {
        argument.reborrow()
    }
}

impl Lend<false> {
    pub fn own<T: CloneToMove>(self, argument: &mut T) -> T {
        argument.duplicate()
    }
}

/// The body uses the argument itself, and this puts it back before the next attempt:
///
/// ```text
/// match spare.fresh() { Some(fresh) => arg = fresh, None => spare.keep() }
/// ```
///
/// Here `keep` does not return, so the borrow checker sees the argument refilled and lets the body
/// move it. For `NoSpare` it does return, and any move is an error, however well it is hidden.
pub struct Spare<T>(T);
pub struct NoSpare;

impl<T: Clone> Spare<T> {
    pub fn fresh(&self) -> Option<T> {
        Some(self.0.clone())
    }

    pub fn keep(&self) -> ! {
        unreachable!("`fresh` gave a value")
    }
}

impl NoSpare {
    pub fn fresh<T>(&self) -> Option<T> {
        None
    }

    pub fn keep(&self) {}
}

/// Refuses, in the library's own words, a type that the body plainly needs a copy of.
pub fn moved<T: CloneToMove>(_: &T) {}

/// As `moved`.
pub fn changed<T: CloneToChange>(_: &T) {}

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
pub trait CloneToChange {}

#[diagnostic::do_not_recommend]
impl<T: Clone> CloneToMove for T {
    fn duplicate(&self) -> Self {
        self.clone()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone> CloneToChange for T {}
