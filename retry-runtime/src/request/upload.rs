//! What a transport can tell of a body that it has handed to its client.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

use crate::sync::lock;

/// The client gets a clone along with the body.
#[derive(Clone, Default)]
pub(crate) struct Upload(Arc<Mutex<Option<Instant>>>);

impl Upload {
    pub(crate) fn note_read(&self) {
        *lock(&self.0) = Some(Instant::now());
    }

    pub(super) fn last_read(&self) -> Option<Instant> {
        *lock(&self.0)
    }

    /// Whether the client has let go of its clone.
    pub(crate) fn is_dropped(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
