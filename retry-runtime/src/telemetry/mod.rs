//! Events and metrics. Nothing that a caller sends or is sent can be passed in as a label.

pub(crate) mod events;
#[cfg_attr(not(feature = "metrics"), path = "metrics_off.rs")]
pub(crate) mod metrics;

/// The name of an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name {
    Given(&'static str),
    /// The `type_name` of a type declared in the function. Unlike `module_path!`, it tells apart
    /// methods of different types, but it cannot be read in a constant.
    Inside(fn() -> &'static str),
}

impl Name {
    fn as_str(self) -> &'static str {
        match self {
            Self::Given(name) => name,
            Self::Inside(type_name) => {
                let path = type_name();
                let scope = path.rsplit_once(':').map_or(path, |(scope, _)| scope);
                scope.trim_end_matches(':').trim_end_matches("::{{closure}}")
            }
        }
    }
}

/// Why a call ended.
#[derive(Clone, Copy, PartialEq, Eq)]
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
}

impl Outcome {
    #[cfg(feature = "metrics")]
    const ALL: [Self; 9] = [
        Self::Ok,
        Self::Permanent,
        Self::Exhausted,
        Self::WriteGuard,
        Self::PartlyDone,
        Self::Deadline,
        Self::Cancelled,
        Self::CircuitOpen,
        Self::NoSlot,
    ];

    #[cfg(any(feature = "tracing", feature = "metrics"))]
    fn as_str(self) -> &'static str {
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
        }
    }
}
