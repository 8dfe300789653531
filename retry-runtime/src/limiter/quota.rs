use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);

/// As good as for ever, yet safe to add to any instant.
pub(super) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// Limits on the number of requests in sliding windows, which all hold at once.
///
/// With the `http` feature it deserializes from KSeF's form,
/// `{"perSecond": 8, "perMinute": 16, "perHour": -1}`, or the same in `snake_case`. A window that
/// is negative, null or missing has no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Quota {
    /// Longest first.
    windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Window {
    pub(crate) limit: u32,
    pub(crate) length: Duration,
}

impl Quota {
    /// No limits yet.
    pub const fn new() -> Self {
        Self { windows: Vec::new() }
    }

    /// At most `limit` requests in any second.
    pub fn per_second(self, limit: u32) -> Self {
        self.per(limit, SECOND)
    }

    /// At most `limit` requests in any minute.
    pub fn per_minute(self, limit: u32) -> Self {
        self.per(limit, MINUTE)
    }

    /// At most `limit` requests in any hour.
    pub fn per_hour(self, limit: u32) -> Self {
        self.per(limit, HOUR)
    }

    /// At most `limit` requests in any `window`, which counts as 1 ms or more. Replaces an earlier
    /// limit for the same window. A limit of 0 lets nothing through.
    pub fn per(mut self, limit: u32, window: Duration) -> Self {
        let length = window.clamp(Duration::from_millis(1), FOREVER);
        match self.windows.binary_search_by(|window| length.cmp(&window.length)) {
            Ok(at) => self.windows[at].limit = limit,
            Err(at) => self.windows.insert(at, Window { limit, length }),
        }
        self
    }

    /// From limits for a second, a minute and an hour, of which a negative one is no limit.
    pub(crate) fn from_limits(limits: [i64; 3]) -> Self {
        let windows = limits.into_iter().zip([SECOND, MINUTE, HOUR]);
        windows.filter(|&(limit, _)| limit >= 0).fold(Self::new(), |quota, (limit, length)| {
            quota.per(limit.try_into().unwrap_or(u32::MAX), length)
        })
    }

    /// Each limit times `share`, rounded down. A limit above 0 stays at least 1.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub(crate) fn scaled(mut self, share: f64) -> Self {
        for Window { limit, .. } in self.windows.iter_mut().filter(|window| window.limit > 0) {
            // In floating point, 0.29 of 100 falls just short of 29.
            let part = f64::from(*limit) * share + 1e-6;
            *limit = (part as u32).clamp(1, *limit);
        }
        self
    }

    pub(crate) fn windows(&self) -> &[Window] {
        &self.windows
    }

    /// How long a request goes on counting after it has ended.
    pub(crate) fn memory(&self) -> Duration {
        self.windows.first().map_or(Duration::ZERO, |window| window.length)
    }
}
