/// Why a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[cfg(feature = "metrics")]
    Ok,
    Permanent,
    /// It ran out of attempts, or an inner call did.
    Exhausted,
    /// A write may have taken effect.
    WriteGuard,
    /// Two of its requests have worked.
    PartlyDone,
    Deadline,
    Cancelled,
    CircuitOpen,
    /// Its limiter had no slot in time.
    NoSlot,
    /// Its adapter's retry budget is used up.
    Budget,
}

impl Outcome {
    #[cfg(feature = "metrics")]
    pub(crate) const ALL: [Self; 10] = [
        Self::Ok,
        Self::Permanent,
        Self::Exhausted,
        Self::WriteGuard,
        Self::PartlyDone,
        Self::Deadline,
        Self::Cancelled,
        Self::CircuitOpen,
        Self::NoSlot,
        Self::Budget,
    ];

    #[cfg(any(feature = "tracing", feature = "metrics"))]
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            #[cfg(feature = "metrics")]
            Self::Ok => "ok",
            Self::Permanent => "permanent",
            Self::Exhausted => "exhausted",
            Self::WriteGuard => "write_guard",
            Self::PartlyDone => "partly_done",
            Self::Deadline => "deadline",
            Self::Cancelled => "cancelled",
            Self::CircuitOpen => "circuit_open",
            Self::NoSlot => "no_slot",
            Self::Budget => "budget",
        }
    }
}
