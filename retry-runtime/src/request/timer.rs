//! Bounds the time that one sending of a request may take.

use std::time::Duration;

use tokio::time::Instant;

use super::transport::{Head, known_len};
use super::upload::Upload;
use crate::call::frame;
use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::plan::Plan;

/// How long an adapter waits for an answer, or for more of a body, unless a timeout is set.
pub(super) const LONGEST_SILENCE: Duration = Duration::from_secs(100);
/// An upload gets a second more for each this many bytes.
const SLOWEST_UPLOAD: u64 = 16 << 10;
/// How much of an upload that is watched can be on its way unseen.
const SOCKET_BUFFERS: u64 = 4 << 20;
/// A timer that is seen this late shows that the request was not being polled.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Timer {
    limit: Limit,
    /// When the running sending is cut off.
    due: Option<Instant>,
    upload: Option<Upload>,
}

enum Limit {
    None,
    /// This long without an answer, and then `LONGEST_SILENCE` without more of it.
    Silence(Duration),
    Whole(Duration),
}

impl Timer {
    /// The shortest `attempt_timeout_ms` of the enclosing calls applies, or else the adapter's.
    pub(super) fn new(adapter: Option<&Plan>, head: &Head<'_>, upload: Option<Upload>) -> Self {
        let of_calls = frame::with(|frames| {
            frames.governing().filter_map(|it| it.plan.policy.attempt_timeout()).min()
        });
        let limit = match of_calls.or(adapter.and_then(|plan| plan.policy.attempt_timeout())) {
            Some(allowed) => Limit::Whole(allowed),
            None if head.is_timed || adapter.is_none() => Limit::None,
            None => {
                let unseen = if upload.is_some() { SOCKET_BUFFERS } else { u64::MAX };
                let seconds = known_len(head.body_len, head.headers).unwrap_or(0).min(unseen)
                    / SLOWEST_UPLOAD;
                Limit::Silence(LONGEST_SILENCE + Duration::from_secs(seconds.min(u32::MAX.into())))
            }
        };
        Self { limit, due: None, upload }
    }

    /// The request goes on the wire. Gives the time at which it will be cut off.
    pub(super) fn start(&mut self) -> Option<Instant> {
        self.due = match self.limit {
            Limit::None => None,
            Limit::Silence(allowed) | Limit::Whole(allowed) => Some(Instant::now() + allowed),
        };
        self.due
    }

    /// Something has come from the server.
    pub(super) fn heard(&mut self) {
        if let Limit::Silence(_) = self.limit {
            // The rest has usually arrived already, so `due` reads the clock only if it has not.
            self.due = None;
        }
    }

    /// When the sending is cut off unless something comes.
    pub(super) fn due(&mut self) -> Option<Instant> {
        if let (Limit::Silence(_), None) = (&self.limit, self.due) {
            self.due = Some(Instant::now() + LONGEST_SILENCE);
        }
        self.due
    }

    /// Call it once it is due. It fails unless the sending gets more time.
    pub(super) fn extend(&mut self) -> Result<(), KsefApiError> {
        let timeout = |message| KsefApiError::new(ErrorKind::Timeout, Delivery::Unknown, message);
        let (Limit::Silence(allowed), Some(due)) = (&self.limit, self.due) else {
            return Err(timeout("the request outlasted `attempt_timeout_ms`"));
        };
        // A request that sat in a paused stream may not even have gone out. That is no silence of
        // the server's, so it gets the time back.
        let late = due.elapsed();
        let after_pause = (late > PAUSE).then(|| Instant::now() + late.min(*allowed));
        let after_read = self.upload.as_ref().and_then(Upload::last_read).map(|at| at + *allowed);
        self.due = after_pause.max(after_read).filter(|&later| later > due);
        self.due.map(drop).ok_or_else(|| timeout("the server was silent for 100 s"))
    }
}
