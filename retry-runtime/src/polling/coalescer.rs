//! Lets identical concurrent calls share one request.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock, Weak};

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
    rounds: Arc<Mutex<Rounds<K, T, E>>>,
}

type Rounds<K, T, E> = HashMap<K, Weak<Round<T, E>>>;

struct Round<T, E> {
    result: OnceLock<Result<T, E>>,
    lead: Lead,
    run: SharedRun,
}

/// Removes a key once its round has lost its last caller.
struct Seat<'a, K: Eq + Hash, T, E> {
    coalescer: &'a Coalescer<K, T, E>,
    key: K,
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
        let _dropped_last = Seat { coalescer: self, key: key.clone() };
        let Round { result, lead, run } = &*self.board(key);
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

    fn board(&self, key: K) -> Arc<Round<T, E>> {
        let mut rounds = lock(&self.rounds);
        let entry = rounds.entry(key).or_default();
        let known = entry.upgrade();
        // A caller that comes after the result must not get it: it may be what the caller
        // has just found to be stale.
        let round = known.clone().filter(|it| it.result.get().is_none()).unwrap_or_else(|| {
            let (result, lead, run) = Default::default();
            Arc::new(Round { result, lead, run })
        });
        *entry = Arc::downgrade(&round);
        // Before `known`, whose result may have a `Drop` of the user's.
        drop(rounds);
        round
    }
}

impl<K: Eq + Hash, T, E> Drop for Seat<'_, K, T, E> {
    fn drop(&mut self) {
        let mut rounds = lock(&self.coalescer.rounds);
        if rounds.get(&self.key).is_some_and(|round| round.strong_count() == 0) {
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
