//! Talks to Redis, and keeps updates for later while it fails.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use redis::aio::ConnectionLike;
use redis::{Cmd, RedisError, Value};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::note::{Note, ServerTime};
use super::{Keys, command};
use crate::limiter::quota::FOREVER;
use crate::limiter::store::{InFlight, Reply};
use crate::sync::lock;
use crate::telemetry::events;

const TIMEOUT: Duration = Duration::from_millis(250);
/// Between tries to get through to a server that has failed.
const REST: Duration = Duration::from_millis(500);
/// Past this, the oldest notes are lost.
const LONGEST_BACKLOG: usize = 100_000;
/// More commands wait here, so that the time in our own queue is not taken for the server's silence.
const MOST_AT_ONCE: usize = 256;

pub(crate) struct Server<C> {
    // In a mutex only so that the connection need not be `Sync`.
    connection: Mutex<C>,
    pub(super) namespace: String,
    state: Mutex<State>,
    turns: Semaphore,
    pub(super) in_flight: InFlight,
}

#[derive(Default)]
struct State {
    /// The last runtime seen, for a permit that is dropped on a thread without one.
    runtime: Option<Handle>,
    clock: Option<ServerTime>,
    /// `Some` while the server is failing: the notes to deliver once it is back.
    backlog: Option<VecDeque<Note>>,
}

enum Trouble {
    Unreachable(String),
    Refused(String),
}

impl<C> Server<C> {
    pub(crate) fn new(connection: C, namespace: &str) -> Arc<Self> {
        let state = Mutex::new(State { runtime: Handle::try_current().ok(), ..State::default() });
        let (connection, namespace) = (Mutex::new(connection), namespace.to_owned());
        let (turns, in_flight) = (Semaphore::new(MOST_AT_ONCE), InFlight::default());
        Arc::new(Self { connection, namespace, state, turns, in_flight })
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Server<C> {
    /// Replies with the first wait that a command gives. While the server is failing it is not
    /// asked, and the dropped `reply` grants the lease.
    pub(super) fn ask(self: &Arc<Self>, keys: Arc<Keys>, commands: Vec<Cmd>, reply: Reply) {
        if lock(&self.state).backlog.is_some() {
            return;
        }
        let server = self.clone();
        self.spawn(async move {
            let _turn = server.turns.acquire().await;
            if lock(&server.state).backlog.is_some() {
                return;
            }
            for command in commands {
                match server.run(&keys, &command).await {
                    Ok(Duration::ZERO) => {}
                    Ok(wait) => return reply.send(wait),
                    Err(trouble) => return server.fail(keys, &trouble, None),
                }
            }
        });
    }

    pub(super) fn tell(self: &Arc<Self>, note: Note) {
        if let Some(backlog) = &mut lock(&self.state).backlog {
            return keep(backlog, note);
        }
        let server = self.clone();
        self.spawn(async move {
            let _turn = server.turns.acquire().await;
            if let Some(backlog) = &mut lock(&server.state).backlog {
                return keep(backlog, note);
            }
            if let Err(trouble) = server.deliver(&note).await {
                server.fail(note.keys.clone(), &trouble, Some(note));
            }
        });
    }

    /// Nothing is polled here, since the caller may be a `Drop` while the runtime shuts down.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut state = lock(&self.state);
        let runtime = Handle::try_current().ok().or(state.runtime.take());
        state.runtime.clone_from(&runtime);
        drop(state);
        let in_flight = self.in_flight.begin();
        if let Some(runtime) = runtime {
            runtime.spawn(async move {
                task.await;
                drop(in_flight);
            });
        }
    }

    async fn deliver(&self, note: &Note) -> Result<(), Trouble> {
        if lock(&self.state).clock.is_none() {
            self.run(&note.keys, &command("clock", &[&note.keys.slots])).await?;
        }
        let clock = lock(&self.state).clock;
        self.run(&note.keys, &note.command(clock)).await.map(drop)
    }

    /// How long the script says to wait.
    ///
    /// Tries twice, which every action allows: an idle connection may have been closed, or a busy
    /// thread of ours may have run out the timeout.
    async fn run(&self, keys: &Keys, command: &Cmd) -> Result<Duration, Trouble> {
        match self.run_once(keys, command).await {
            Err(Trouble::Unreachable(_)) => self.run_once(keys, command).await,
            answer => answer,
        }
    }

    async fn run_once(&self, keys: &Keys, command: &Cmd) -> Result<Duration, Trouble> {
        let (mut connection, asked) = (lock(&self.connection).clone(), Instant::now());
        let answer = timeout(TIMEOUT, command.query_async::<Value>(&mut connection)).await;
        let answer = answer.map_err(|_| Trouble::Unreachable("timeout".to_owned()))?;
        match answer.map(redis::from_redis_value::<(u64, u64)>) {
            Ok(Ok((wait, millis))) => {
                lock(&self.state).clock = Some(ServerTime { asked, millis });
                Ok(Duration::from_millis(wait).min(FOREVER))
            }
            Ok(Err(_)) => Ok(Duration::ZERO),
            Err(error) if error.to_string().contains("WRONGTYPE") => {
                keys.wrong_type.call_once_force(|_| events::redis_key_unusable());
                Ok(Duration::ZERO)
            }
            Err(error) => Err(Trouble::from(&error)),
        }
    }

    /// Stops asking the server for slots until the backlog has been delivered.
    fn fail(self: &Arc<Self>, keys: Arc<Keys>, trouble: &Trouble, note: Option<Note>) {
        let mut state = lock(&self.state);
        let was_well = state.backlog.is_none();
        let backlog = state.backlog.get_or_insert_default();
        if let Some(note) = note {
            keep(backlog, note);
        }
        drop(state);
        if was_well {
            match trouble {
                Trouble::Unreachable(cause) => events::redis_unreachable(cause),
                Trouble::Refused(cause) => events::redis_refuses(cause),
            }
            self.spawn(Recovery(Arc::downgrade(self)).run(keys));
        }
    }

    /// Delivers the backlog, and says whether the server works again.
    async fn catch_up(self: &Arc<Self>, keys: &Keys) -> bool {
        if self.run(keys, &command("probe", &[&keys.slots])).await.is_err() {
            return false;
        }
        // Only what is there now, since new notes can come as fast as these go.
        let mut left = lock(&self.state).backlog.as_ref().map_or(0, VecDeque::len);
        while left > 0 {
            let batch: Vec<_> = {
                let mut state = lock(&self.state);
                let backlog = state.backlog.get_or_insert_default();
                backlog.drain(..backlog.len().min(MOST_AT_ONCE)).collect()
            };
            left = left.saturating_sub(MOST_AT_ONCE);
            let fresh = batch.into_iter().filter(|note| !note.is_stale(Instant::now()));
            let deliveries = fresh.map(|note| {
                let server = self.clone();
                async move { server.deliver(&note).await.is_err().then_some(note) }
            });
            let failed: Vec<_> =
                deliveries.collect::<JoinSet<_>>().join_all().await.into_iter().flatten().collect();
            if !failed.is_empty() {
                lock(&self.state).backlog.get_or_insert_default().extend(failed);
                return false;
            }
        }
        let newer = lock(&self.state).backlog.take();
        newer.into_iter().flatten().for_each(|note| self.tell(note));
        true
    }
}

/// The task that retries a failing server. It also ends when the last limiter is dropped.
struct Recovery<C>(Weak<Server<C>>);

impl<C: ConnectionLike + Clone + Send + 'static> Recovery<C> {
    async fn run(mut self, keys: Arc<Keys>) {
        loop {
            sleep(REST).await;
            let Some(server) = self.0.upgrade() else { return };
            if server.catch_up(&keys).await {
                self.0 = Weak::new();
                return events::redis_back();
            }
        }
    }
}

impl<C> Drop for Recovery<C> {
    /// If the task's runtime shuts down, clear the backlog so that other runtimes ask the server
    /// again.
    fn drop(&mut self) {
        if let Some(server) = self.0.upgrade() {
            lock(&server.state).backlog = None;
        }
    }
}

fn keep(backlog: &mut VecDeque<Note>, note: Note) {
    if backlog.len() >= LONGEST_BACKLOG
        || backlog.front().is_some_and(|oldest| oldest.is_stale(note.at))
    {
        backlog.pop_front();
    }
    backlog.push_back(note);
}

impl From<&RedisError> for Trouble {
    // Keeps the server's address out of events: the text of a local error or a redirect may hold
    // it.
    fn from(error: &RedisError) -> Self {
        match (error.code(), error.detail()) {
            (Some(code), Some(detail)) if error.redirect_node().is_none() => {
                Self::Refused(format!("{code} {detail}"))
            }
            (Some(code), _) => Self::Refused(code.to_owned()),
            (None, _) if error.is_io_error() || error.is_timeout() => {
                Self::Unreachable(error.category().to_owned())
            }
            (None, _) => Self::Refused(format!("{:?}", error.kind())),
        }
    }
}
