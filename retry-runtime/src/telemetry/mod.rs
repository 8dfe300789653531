//! Events and metrics. Nothing that a caller sends or is sent can be passed in as a label.

pub(crate) mod events;
#[cfg_attr(not(feature = "metrics"), path = "metrics_off.rs")]
pub(crate) mod metrics;

use crate::outcome::Outcome;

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
