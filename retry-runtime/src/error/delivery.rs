/// What an error says about whether its request reached the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// The library held the request back: a limiter, a breaker, or the end of the call.
    HeldBack,
    /// The request never left this machine.
    NotSent,
    /// The server turned it down.
    Refused,
    /// The server may or may not have acted on it.
    Unknown,
    /// The error is about something else, such as the content of an answer.
    Unrelated,
}

impl Delivery {
    pub(crate) const fn of_status(status: u16) -> Self {
        match status {
            // A gateway that stopped waiting may have passed the request on already.
            408 | 499 | 500..=599 => Self::Unknown,
            400..=499 => Self::Refused,
            _ => Self::Unrelated,
        }
    }

    pub(crate) const fn had_no_effect(self) -> bool {
        matches!(self, Self::HeldBack | Self::NotSent | Self::Refused)
    }
}
