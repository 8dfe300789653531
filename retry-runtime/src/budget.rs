//! A bound on the share of retries in an adapter's traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The bucket counts in millionths of a retry.
const RETRY: u32 = 1_000_000;
const FULL: u32 = 100 * RETRY;

#[derive(Clone)]
pub(crate) struct RetryBudget {
    left: Arc<AtomicU32>,
    per_success: u32,
}

impl RetryBudget {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub(crate) fn new(ratio: f64) -> Self {
        let per_success = (ratio * f64::from(RETRY)).round() as u32;
        Self { left: Arc::new(FULL.into()), per_success }
    }

    pub(crate) fn earn(&self) {
        let add =
            |left: u32| (left < FULL).then(|| left.saturating_add(self.per_success).min(FULL));
        _ = self.left.fetch_update(Relaxed, Relaxed, add);
    }

    /// Takes one retry, if there is one.
    pub(crate) fn spend(&self) -> bool {
        self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(RETRY)).is_ok()
    }
}
