/// A spare copy of an argument. The body uses the argument itself, and generated code restores it
/// before the next attempt:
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
    pub(super) fn of(argument: &T) -> Self {
        Self(argument.clone())
    }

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
