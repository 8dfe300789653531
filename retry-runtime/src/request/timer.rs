//! Bounds the time that one sending of a request may take.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::target::Target;
use crate::alarm::Alarm;
use crate::call::Ledger;
use crate::call::frame::Frames;
use crate::error::{Delivery, ErrorKind, KsefApiError};

/// How long an adapter waits for an answer, or for more of a body, unless a timeout is set.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(100);
/// An upload gets a second more for each this many bytes.
const SLOWEST_UPLOAD: u64 = 16 << 10;
/// A timer that is seen this late shows that the request was not being polled.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Timer {
    limit: Limit,
    /// When the running sending is cut off.
    due: Option<Instant>,
    alarm: Alarm,
}

enum Limit {
    None,
    /// `LONGEST_SILENCE` without an answer, plus this extra time for the upload.
    Silence(Duration),
    Whole {
        allowed: Duration,
        /// The attempt whose timeout this is. Until its second send, the attempt enforces the
        /// timeout itself and this timer does not fire.
        attempt: Option<Arc<Ledger>>,
    },
}

impl Timer {
    /// The shortest `attempt_timeout_ms` of the enclosing calls, if one has any.
    pub(super) fn inherited(frames: &Frames<'_>, is_always_in_place: bool) -> Option<Self> {
        let timed =
            frames.governing().filter_map(|it| Some((it.plan.policy.attempt_timeout()?, it)));
        let (allowed, frame) = timed.min_by_key(|&(allowed, _)| allowed)?;
        // A call that would not retry must not cut off a request that an outer one retries in place.
        let is_in_place = is_always_in_place
            || (frame.plan.policy.max_attempts() == 1
                && frames.governing().any(|it| it.ledger().shows_progress(0)));
        let attempt = (!is_in_place).then(|| frame.ledger());
        Some(Self::new(Limit::Whole { allowed, attempt }))
    }

    /// An adapter's timer, for when no call has a timeout.
    pub(super) fn of_adapter(attempt_timeout: Option<Duration>, target: &Target) -> Self {
        Self::new(match attempt_timeout {
            Some(allowed) => Limit::Whole { allowed, attempt: None },
            None if target.is_timed => Limit::None,
            None => {
                let seconds = target.body_len.unwrap_or(0) / SLOWEST_UPLOAD;
                Limit::Silence(Duration::from_secs(seconds.min(u32::MAX.into())))
            }
        })
    }

    pub(super) fn none() -> Self {
        Self::new(Limit::None)
    }

    fn new(limit: Limit) -> Self {
        Self { limit, due: None, alarm: Alarm::default() }
    }

    /// Whether it fires from the first send on, which an attempt's own timeout must allow for.
    pub(super) fn overrides_attempt(&self) -> bool {
        matches!(self.limit, Limit::Whole { attempt: None, .. })
    }

    /// The request goes on the wire.
    pub(super) fn start(&mut self) {
        self.due = match self.limit {
            Limit::None => None,
            Limit::Silence(upload) => Some(Instant::now() + LONGEST_SILENCE + upload),
            Limit::Whole { allowed, .. } => Some(Instant::now() + allowed),
        };
    }

    /// Something has come from the server.
    pub(super) fn heard(&mut self) {
        if let Limit::Silence(_) = self.limit {
            // `poll_expiry` sets a new time if needed. The rest has usually arrived already, so
            // this saves reading the clock.
            self.due = None;
        }
    }

    /// Ready once the time has run out. Call it when the exchange is pending.
    pub(super) fn poll_expiry(&mut self, cx: &mut Context<'_>) -> Poll<KsefApiError> {
        if let Limit::None = self.limit {
            return Poll::Pending;
        }
        let due = *self.due.get_or_insert_with(|| Instant::now() + LONGEST_SILENCE);
        ready!(self.alarm.poll_urgent(due, cx));
        // A request that sat in a paused stream may not even have gone out. That is no silence of
        // the server's, so it gets the time back.
        if let Limit::Silence(upload) = self.limit
            && due.elapsed() > PAUSE
        {
            self.due = Some(Instant::now() + due.elapsed().min(LONGEST_SILENCE + upload));
            return self.poll_expiry(cx);
        }
        let message = match &self.limit {
            Limit::Whole { attempt: Some(it), allowed } if it.counts().sends < 2 => {
                // The attempt's clock may be standing still, with a second request to come.
                _ = self.alarm.poll_urgent(Instant::now() + *allowed, cx);
                return Poll::Pending;
            }
            Limit::Whole { .. } => "the request outlasted `attempt_timeout_ms`",
            _ => "the server was silent for 100 s",
        };
        Poll::Ready(KsefApiError::new(ErrorKind::Timeout, Delivery::Unknown, message))
    }
}
