use std::time::Duration;

use tokio::time::Instant;

const SECONDS: [u64; 3] = [1, 60, 3600];

/// KSeF's three sliding windows, counted on arrival and by brute force. It needs no socket, so it
/// also runs on a paused clock.
pub struct Windows {
    pub(crate) limits: [i64; 3],
    arrivals: Vec<Instant>,
}

impl Windows {
    /// With these requests per second, minute and hour; -1 is no limit.
    pub fn new(limits: [i64; 3]) -> Self {
        Self { limits, arrivals: Vec::new() }
    }

    /// Counts a request that arrives now.
    ///
    /// # Errors
    ///
    /// The `Retry-After`, in whole seconds, if a window is full. Such a request is not counted.
    pub fn arrive(&mut self) -> Result<(), Duration> {
        let now = Instant::now();
        let waits = self.limits.into_iter().zip(SECONDS).filter_map(|(limit, seconds)| {
            let (limit, window) = (usize::try_from(limit).ok()?, Duration::from_secs(seconds));
            let inside: Vec<_> =
                self.arrivals.iter().rev().take_while(|&&at| now - at < window).collect();
            let in_the_way = inside.get(limit.wrapping_sub(1)).map_or(now, |&&at| at);
            (inside.len() >= limit).then(|| in_the_way + window - now)
        });
        if let Some(wait) = waits.max() {
            return Err(Duration::from_secs(wait.as_secs() + u64::from(wait.subsec_nanos() > 0)));
        }
        self.arrivals.push(now);
        Ok(())
    }

    /// The least time from the first of `requests` arrivals to the last that these limits allow.
    pub fn least_time(limits: [i64; 3], requests: usize) -> Duration {
        let mut times = vec![0];
        while times.len() < requests {
            let earliest = limits.into_iter().zip(SECONDS).filter_map(|(limit, seconds)| {
                Some(times[times.len().checked_sub(usize::try_from(limit).ok()?)?] + seconds)
            });
            times.push(earliest.max().unwrap_or(0));
        }
        Duration::from_secs(times[times.len() - 1])
    }
}
