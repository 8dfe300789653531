/// What a status check found. See [`poll_until`](crate::poll_until).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Progress<T> {
    /// The operation is still running.
    Pending,
    /// The operation has finished, with this result.
    Done(T),
}

impl<T> Progress<T> {
    /// Changes the result of a finished operation.
    pub fn map<U>(self, f: impl FnOnce(T) -> U) -> Progress<U> {
        match self {
            Self::Pending => Progress::Pending,
            Self::Done(value) => Progress::Done(f(value)),
        }
    }
}
