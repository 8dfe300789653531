/// `Result`, as a trait, so that any other return type gets an error that explains itself.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`#[ksef_retry]` needs a function that returns a `Result`, not `{Self}`",
    label = "return `Result<_, E>`, so that a failure can be seen and retried"
)]
pub trait Fallible {
    type Error;

    fn error(&self) -> Option<&Self::Error>;

    fn from_error(error: Self::Error) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E> Fallible for Result<T, E> {
    type Error = E;

    #[inline]
    fn error(&self) -> Option<&E> {
        self.as_ref().err()
    }

    fn from_error(error: E) -> Self {
        Err(error)
    }
}
