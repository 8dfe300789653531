use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{PollPolicy, check, schedule};
use crate::error::{Classify, Delivery, ErrorKind, KsefApiError};
use crate::telemetry::{Name, events, metrics};

const TICK: Duration = Duration::from_secs(1);

/// One polling loop for any number of subscribers. Dropping it stops the loop.
///
/// It sends nothing while it has no subscriber or is paused. Each failed poll doubles the
/// interval, and each good one halves it again.
///
/// ```
/// use retry_runtime::{KsefApiError, PollPolicy, Watch};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// let watch = Watch::spawn(PollPolicy::default(), || async { Ok::<_, KsefApiError>(7) });
/// let reading = watch.subscribe().next().await.unwrap();
/// assert_eq!((reading.value(), reading.is_degraded()), (Some(&7), false));
/// # }
/// ```
pub struct Watch<T, E = KsefApiError> {
    readings: watch::Receiver<Reading<T, E>>,
    demand: watch::Sender<Demand>,
    /// Dropping the set stops them.
    _tasks: JoinSet<()>,
}

/// Follows a [`Watch`], and keeps it polling.
pub struct Subscriber<T, E = KsefApiError> {
    readings: watch::Receiver<Reading<T, E>>,
    demand: watch::Sender<Demand>,
}

/// What a [`Watch`] knows: its last good value, and whether its last poll failed.
#[derive(Debug)]
pub struct Reading<T, E = KsefApiError> {
    name: Name,
    good: Option<(Arc<T>, Instant)>,
    error: Option<Arc<E>>,
}

#[derive(Default)]
struct Demand {
    subscribers: usize,
    is_paused: bool,
}

impl<T, E> Watch<T, E> {
    /// Starts the loop as a task. It calls `fetch` once there is a subscriber.
    ///
    /// A panic in `fetch` stops the loop. The last reading is then degraded, and says why.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spawn<F, Fut>(policy: PollPolicy, fetch: F) -> Self
    where
        F: FnMut() -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + Sync + 'static,
        E: Classify + From<KsefApiError> + Send + Sync + 'static,
    {
        let name = policy.name_or("watch");
        metrics::degraded(name, 0);
        let (publisher, readings) = watch::channel(Reading { name, good: None, error: None });
        let (demand, wanted) = watch::channel(Demand::default());
        let mut tasks = JoinSet::new();
        tasks.spawn(run(policy, fetch, wanted, publisher));
        if cfg!(feature = "metrics") {
            tasks.spawn(keep_age_true(readings.clone(), AgeGauge(name)));
        }
        Self { readings, demand, _tasks: tasks }
    }

    /// Adds a subscriber. Its first reading is the current one, if there has been a poll.
    #[must_use]
    pub fn subscribe(&self) -> Subscriber<T, E> {
        Subscriber::new(&self.readings, &self.demand)
    }

    /// The current reading. Asking does not make the watch poll.
    #[must_use]
    pub fn latest(&self) -> Reading<T, E> {
        self.readings.borrow().clone()
    }

    /// Starts no further poll until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.demand.send_modify(|demand| demand.is_paused = true);
    }

    /// Polls again, as soon as the interval since the last poll has passed.
    pub fn resume(&self) {
        self.demand.send_modify(|demand| demand.is_paused = false);
    }
}

async fn run<F, Fut, T, E>(
    policy: PollPolicy,
    mut fetch: F,
    mut demand: watch::Receiver<Demand>,
    publisher: watch::Sender<Reading<T, E>>,
) where
    F: FnMut() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Classify + From<KsefApiError>,
{
    let mut doublings = 0_u32;
    while demand.wait_for(|demand| demand.subscribers > 0 && !demand.is_paused).await.is_ok() {
        let mut reading = publisher.borrow().clone();
        let was_degraded = reading.is_degraded();
        let mut retry_after = None;
        let polled =
            unless_it_panics(async { check::run(policy.deadline_from_now(), fetch()).await });
        let polled = polled.await.map(|(ending, _)| ending);
        let has_panicked = polled.is_none();
        let polled = polled.unwrap_or_else(|| {
            events::watch_panicked(reading.name);
            let message = "the watch has stopped, because its function panicked";
            Err(KsefApiError::new(ErrorKind::Client, Delivery::Unrelated, message))
        });
        match polled.unwrap_or_else(|cut| Err(cut.into())) {
            Ok(value) => {
                (reading.good, reading.error) = (Some((Arc::new(value), Instant::now())), None);
            }
            Err(error) => {
                retry_after = error.classify().requested_wait();
                reading.error = Some(Arc::new(error));
            }
        }
        doublings =
            schedule::doublings_after_poll(&policy.backoff, doublings, reading.is_degraded());
        reading.report(was_degraded);
        publisher.send_replace(reading);
        if has_panicked {
            return;
        }
        sleep(schedule::interval(&policy.backoff, doublings, retry_after, rand::random())).await;
    }
}

async fn unless_it_panics<F: Future>(future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx))) {
        Ok(polled) => polled.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}

/// The only writer of the age gauge. It also ticks, since the value ages while the loop hangs,
/// waits or is paused.
async fn keep_age_true<T, E>(mut readings: watch::Receiver<Reading<T, E>>, gauge: AgeGauge) {
    let started = Instant::now();
    loop {
        let age = readings.borrow_and_update().age().unwrap_or_else(|| started.elapsed());
        metrics::data_age(gauge.0, age.as_secs_f64());
        if let Ok(Err(_)) = timeout(TICK, readings.changed()).await {
            sleep(TICK).await;
        }
    }
}

/// Leaves the gauge at infinity, since a recorder would show its last value for ever.
struct AgeGauge(Name);

impl Drop for AgeGauge {
    fn drop(&mut self) {
        metrics::data_age(self.0, f64::INFINITY);
    }
}

impl<T, E> Subscriber<T, E> {
    fn new(readings: &watch::Receiver<Reading<T, E>>, demand: &watch::Sender<Demand>) -> Self {
        demand.send_modify(|demand| demand.subscribers += 1);
        Self { readings: readings.clone(), demand: demand.clone() }
    }

    /// Waits for a reading that this subscriber has not had. `None` once the watch has stopped.
    pub async fn next(&mut self) -> Option<Reading<T, E>> {
        self.readings.changed().await.ok()?;
        Some(self.readings.borrow_and_update().clone())
    }

    /// The current reading.
    #[must_use]
    pub fn latest(&self) -> Reading<T, E> {
        self.readings.borrow().clone()
    }
}

impl<T, E> Clone for Subscriber<T, E> {
    fn clone(&self) -> Self {
        Self::new(&self.readings, &self.demand)
    }
}

impl<T, E> Drop for Subscriber<T, E> {
    fn drop(&mut self) {
        self.demand.send_modify(|demand| demand.subscribers -= 1);
    }
}

impl<T, E> Reading<T, E> {
    /// The last good value, if there has been one.
    #[must_use]
    pub fn value(&self) -> Option<&T> {
        self.good.as_ref().map(|(value, _)| &**value)
    }

    /// The time since that value was fetched.
    #[must_use]
    pub fn age(&self) -> Option<Duration> {
        self.good.as_ref().map(|(_, fetched)| fetched.elapsed())
    }

    /// Whether the last poll failed, so that the value may be out of date.
    #[must_use]
    pub fn is_degraded(&self) -> bool {
        self.error.is_some()
    }

    /// Why the last poll failed, if it did.
    #[must_use]
    pub fn error(&self) -> Option<&E> {
        self.error.as_deref()
    }

    fn report(&self, was_degraded: bool) {
        match (was_degraded, self.is_degraded()) {
            (false, true) => {
                events::degraded(self.name);
                metrics::degraded(self.name, 1);
            }
            (true, false) => events::recovered(self.name),
            _ => {}
        }
    }
}

impl<T, E> Clone for Reading<T, E> {
    fn clone(&self) -> Self {
        Self { name: self.name, good: self.good.clone(), error: self.error.clone() }
    }
}

impl<T, E> fmt::Debug for Watch<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

impl<T, E> fmt::Debug for Subscriber<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").finish_non_exhaustive()
    }
}
