/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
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
    /// In the order of the variants.
    pub(crate) const LABELS: [&str; 9] = [
        "permanent",
        "exhausted",
        "write_guard",
        "partly_done",
        "deadline",
        "cancelled",
        "circuit_open",
        "no_slot",
        "budget",
    ];

    pub(crate) fn as_str(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}
