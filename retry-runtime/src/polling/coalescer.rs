//! Lets identical concurrent calls share one request.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};

use super::lead::Lead;
use crate::call::SharedRun;
use crate::error::KsefApiError;
use crate::sync::lock;

/// Makes concurrent calls with the same key share one run and its result. Clones share the runs.
///
/// If the running caller is dropped, panics or is no longer polled, a waiting one takes over. If a
/// write had been sent by then, the writes of the new run are refused. It is not a cache: nothing
/// is kept afterwards.
///
/// ```
/// use retry_runtime::Coalescer;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let refreshes = Coalescer::<&str, u32>::new();
/// let (first, second) = tokio::join!(
///     refreshes.run("token", || async { tokio::task::yield_now().await; Ok(1) }),
///     refreshes.run("token", || async { Ok(2) }),
/// );
/// assert_eq!((first.unwrap(), second.unwrap()), (1, 1));
/// # }
/// ```
pub struct Coalescer<K, T, E = KsefApiError> {
    rounds: Arc<Mutex<HashMap<K, Round<T, E>>>>,
}

struct Shared<T, E> {
    result: OnceLock<Result<T, E>>,
    lead: Lead,
    run: SharedRun,
}

struct Round<T, E> {
    shared: Arc<Shared<T, E>>,
    callers: usize,
}

/// A caller's part in a round.
struct Seat<'a, K: Eq + Hash, T, E> {
    coalescer: &'a Coalescer<K, T, E>,
    key: K,
    shared: Arc<Shared<T, E>>,
}

impl<K, T, E> Coalescer<K, T, E> {
    /// A coalescer with nothing running.
    #[must_use]
    pub fn new() -> Self {
        Self { rounds: Arc::default() }
    }
}

impl<K: Eq + Hash + Clone, T: Clone, E: Clone> Coalescer<K, T, E> {
    /// Runs `work`, unless a call with the same key is running; then waits for its result.
    ///
    /// `work` must not itself run the same key, or it waits for ever.
    ///
    /// # Errors
    ///
    /// A clone of the shared run's error.
    pub async fn run<F, Fut>(&self, key: K, work: F) -> Result<T, E>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        let seat = self.board(key);
        let Shared { result, lead, run } = &*seat.shared;
        let mut work = pin!(run.run(work));
        loop {
            if let Some(baton) = lead.take(run).await
                && let Some(output) = baton.drive(work.as_mut()).await
            {
                // Shared before the followers get the result, so that a breaker that they have in
                // common counts the failure through the runner.
                run.share(output.is_err());
                let output = result.get_or_init(|| output);
                baton.finish();
                return output.clone();
            }
            if let Some(output) = result.get() {
                run.share(output.is_err());
                return output.clone();
            }
        }
    }

    fn board(&self, key: K) -> Seat<'_, K, T, E> {
        let fresh = || {
            let shared = Shared {
                result: OnceLock::new(),
                lead: Lead::default(),
                run: SharedRun::default(),
            };
            Round { shared: Arc::new(shared), callers: 0 }
        };
        let mut rounds = lock(&self.rounds);
        let round = rounds.entry(key.clone()).or_insert_with(fresh);
        // A caller that comes after the result must not get it: it may be what the caller
        // has just found to be stale.
        let finished =
            round.shared.result.get().is_some().then(|| std::mem::replace(round, fresh()));
        round.callers += 1;
        let shared = round.shared.clone();
        drop((rounds, finished));
        Seat { coalescer: self, key, shared }
    }
}

impl<K: Eq + Hash, T, E> Drop for Seat<'_, K, T, E> {
    fn drop(&mut self) {
        let mut rounds = lock(&self.coalescer.rounds);
        let own =
            rounds.get_mut(&self.key).filter(|round| Arc::ptr_eq(&round.shared, &self.shared));
        let Some(round) = own else { return };
        round.callers -= 1;
        if round.callers == 0 {
            rounds.remove(&self.key);
            if rounds.len() <= rounds.capacity() / 4 {
                rounds.shrink_to_fit();
            }
        }
    }
}

impl<K, T, E> Clone for Coalescer<K, T, E> {
    fn clone(&self) -> Self {
        Self { rounds: self.rounds.clone() }
    }
}

impl<K, T, E> Default for Coalescer<K, T, E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, T, E> fmt::Debug for Coalescer<K, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coalescer").field("running", &lock(&self.rounds).len()).finish()
    }
}
