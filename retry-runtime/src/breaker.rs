//! A circuit breaker: stops calls to a service that is down, and finds out when it is back.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, mem};

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::policy::LONGEST_BLOCK;
use crate::sync::lock;
use crate::telemetry::{Name, events, metrics};

/// The `retry_after` of calls refused during a probe. Short, since the probe may end at any moment.
const PROBE_RETRY_AFTER: Duration = Duration::from_secs(1);

/// Fails calls at once while a service is down. Clones share the state.
///
/// Give it to calls with `breaker = ...`. After 5 failed attempts in a row it opens for 30 s, and
/// calls fail with [`CircuitOpen`](crate::ErrorKind::CircuitOpen). Then one probe goes through, and any answer other
/// than a 5xx, a timeout or a lost connection closes it.
///
/// ```
/// use retry_runtime::{Breaker, BreakerState};
///
/// async fn follow(breaker: Breaker, set_offline: impl Fn(bool)) {
///     let mut state = breaker.state();
///     loop {
///         set_offline(state == BreakerState::Open);
///         state = breaker.changed_from(state).await;
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Breaker(Arc<Shared>);

/// Whether a [`Breaker`] lets calls through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// All calls go through.
    Closed,
    /// No call goes through.
    Open,
    /// The open period is over, and one call at a time goes through as a probe.
    HalfOpen,
}

struct Shared {
    circuit: Mutex<Circuit>,
    changed: Notify,
}

struct Circuit {
    name: Name,
    threshold: u32,
    open_for: Duration,
    is_in_use: bool,
    failures: u32,
    /// `None` while closed.
    open_until: Option<Instant>,
    /// When another probe may start, even if the running one has not ended.
    probe_until: Option<Instant>,
    /// Goes up with each change of state and each probe, so that reports of older attempts are
    /// ignored.
    epoch: u64,
}

impl Breaker {
    /// A closed breaker.
    #[must_use]
    pub fn new() -> Self {
        let circuit = Mutex::new(Circuit {
            name: Name::Given("breaker"),
            threshold: 5,
            open_for: Duration::from_secs(30),
            is_in_use: false,
            failures: 0,
            open_until: None,
            probe_until: None,
            epoch: 0,
        });
        Self(Arc::new(Shared { circuit, changed: Notify::new() }))
    }

    /// Opens after this many failed attempts in a row, at least 1. The default is 5.
    #[must_use]
    pub fn failure_threshold(self, failures: u32) -> Self {
        self.circuit().threshold = failures;
        self
    }

    /// Stays open this long, at most 24 hours. The default is 30 s.
    #[must_use]
    pub fn open_for(self, period: Duration) -> Self {
        self.circuit().open_for = period.min(LONGEST_BLOCK);
        self
    }

    /// The name in events and metrics. The default is `breaker`.
    #[must_use]
    pub fn name(self, name: &'static str) -> Self {
        self.circuit().name = Name::Given(name);
        metrics::degraded(Name::Given(name), 0);
        self
    }

    /// The state now. An open breaker turns half-open with time alone.
    #[must_use]
    pub fn state(&self) -> BreakerState {
        BreakerState::at(self.circuit().open_until)
    }

    /// Waits until the state is other than `known`, and returns it.
    pub async fn changed_from(&self, known: BreakerState) -> BreakerState {
        loop {
            let changed = self.0.changed.notified();
            let open_until = self.circuit().open_until;
            match (BreakerState::at(open_until), open_until) {
                (state, _) if state != known => return state,
                (BreakerState::Open, Some(until)) => drop(timeout_at(until, changed).await),
                _ => changed.await,
            }
        }
    }

    /// Says for how much longer calls are refused, if they are. A caller that `is_inside` the running
    /// probe is let through: otherwise a breaker shared by two nested calls could never close.
    pub(crate) fn check(&self, is_inside: impl Fn(Probe) -> bool) -> Result<(), Duration> {
        let circuit = self.circuit();
        circuit.check(|| is_inside(self.probe(circuit.epoch)))
    }

    /// What is left of the open period. A running probe does not count, since it may end at any
    /// moment.
    pub(crate) fn surely_open_for(&self) -> Option<Duration> {
        self.circuit().open_until.and_then(time_until)
    }

    /// Lets an attempt through, or says how long to stay away.
    pub(crate) fn enter(&self, is_inside: impl Fn(Probe) -> bool) -> Result<Pass, Duration> {
        let mut circuit = self.circuit();
        if !mem::replace(&mut circuit.is_in_use, true) {
            metrics::degraded(circuit.name, 0);
        }
        let probe = self.probe(circuit.epoch);
        circuit.check(|| is_inside(probe))?;
        let passage = match circuit.open_until {
            None => Passage::Ordinary,
            Some(_) if is_inside(probe) => Passage::PartOfProbe,
            Some(_) => {
                circuit.probe_until = Some(Instant::now() + circuit.open_for);
                circuit.epoch += 1;
                Passage::Probe
            }
        };
        Ok(Pass { breaker: self.clone(), epoch: circuit.epoch, passage })
    }

    /// The same for all clones, and for no other breaker that is alive.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn probe(&self, epoch: u64) -> Probe {
        Probe { breaker: self.id(), epoch }
    }

    fn circuit(&self) -> MutexGuard<'_, Circuit> {
        lock(&self.0.circuit)
    }
}

impl Default for Breaker {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("state", &self.state()).finish_non_exhaustive()
    }
}

impl BreakerState {
    fn at(open_until: Option<Instant>) -> Self {
        match open_until.map(time_until) {
            None => Self::Closed,
            Some(Some(_)) => Self::Open,
            Some(None) => Self::HalfOpen,
        }
    }
}

impl Circuit {
    fn check(&self, is_inside_probe: impl Fn() -> bool) -> Result<(), Duration> {
        let probing = || self.probe_until.filter(|_| !is_inside_probe()).and_then(time_until);
        let open = self.open_until.and_then(time_until);
        open.or_else(|| Some(probing()?.min(PROBE_RETRY_AFTER))).map_or(Ok(()), Err)
    }
}

fn time_until(instant: Instant) -> Option<Duration> {
    Some(instant - Instant::now()).filter(|left| !left.is_zero())
}

/// Names one probe of one breaker.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Probe {
    breaker: usize,
    epoch: u64,
}

/// An attempt that a breaker let through. Dropped without a report, it counts for nothing.
pub(crate) struct Pass {
    breaker: Breaker,
    epoch: u64,
    passage: Passage,
}

#[derive(Clone, Copy, PartialEq)]
enum Passage {
    Ordinary,
    Probe,
    PartOfProbe,
}

impl Pass {
    pub(crate) fn is(&self, probe: Probe) -> bool {
        self.passage == Passage::Probe && self.breaker.probe(self.epoch) == probe
    }

    pub(crate) fn report(self, is_down: bool) {
        let mut circuit = self.breaker.circuit();
        let was_open = circuit.open_until.is_some();
        // A good answer to a slow probe closes the breaker, even if a newer probe has started.
        let proves_recovery = self.passage != Passage::Ordinary && was_open && !is_down;
        if circuit.epoch != self.epoch && !proves_recovery {
            return;
        }
        circuit.failures = if is_down { circuit.failures.saturating_add(1) } else { 0 };
        let opens = is_down && (was_open || circuit.failures >= circuit.threshold);
        if !opens && !was_open {
            return;
        }
        circuit.open_until = opens.then(|| Instant::now() + circuit.open_for);
        circuit.probe_until = None;
        circuit.epoch += 1;
        let name = circuit.name;
        drop(circuit);

        self.breaker.0.changed.notify_waiters();
        if !was_open {
            events::degraded(name);
            metrics::degraded(name, 1);
        } else if !opens {
            events::recovered(name);
        }
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self.passage == Passage::Probe {
            let mut circuit = self.breaker.circuit();
            if circuit.epoch == self.epoch {
                circuit.probe_until = None;
            }
        }
    }
}
