//! Counters in Redis or Valkey. The rules are in `redis.lua`.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::Cmd;
use redis::aio::ConnectionLike;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Answer, LeaseId, Store, Stores};
use crate::limiter::Quota;
use crate::limiter::quota::FOREVER;
use crate::limiter::slots::LONGEST_ATTEMPT;
use crate::sync::lock;
use crate::telemetry::events;

/// The version changes whenever a key's name or content does.
const PREFIX: &str = "ksef-retry:v1";
const SCRIPT: &str = include_str!("redis.lua");
const TIMEOUT: Duration = Duration::from_millis(250);
/// How long calls skip a server that failed, so that they do not each wait out the timeout.
const REST: Duration = Duration::from_secs(1);
/// Outside text must not be able to end the hash tag or pose as a separator.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Redis<C>(Arc<Server<C>>);

struct Server<C> {
    // In a mutex only so that the connection need not be `Sync`.
    connection: Mutex<C>,
    namespace: String,
    /// Set while the server is thought to be down.
    resting_until: Mutex<Option<Instant>>,
    /// Each command that is on its way in the background holds a receiver.
    in_flight: watch::Sender<()>,
}

struct Counter<C> {
    server: Arc<Server<C>>,
    keys: [String; 2],
}

impl<C> Redis<C> {
    pub(crate) fn new(connection: C, namespace: &str) -> Self {
        Self(Arc::new(Server {
            connection: Mutex::new(connection),
            namespace: utf8_percent_encode(namespace, ESCAPED).to_string(),
            resting_until: Mutex::new(None),
            in_flight: watch::Sender::new(()),
        }))
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Stores for Redis<C> {
    fn counter(&self, context: Option<&str>, name: &str) -> Box<dyn Store> {
        let namespace = &self.0.namespace;
        let tag = match context {
            Some(id) => format!("{namespace}:{}", utf8_percent_encode(id, ESCAPED)),
            None => namespace.clone(),
        };
        let keys = ["slots", "block"].map(|part| format!("{PREFIX}:{{{tag}}}:{name}:{part}"));
        Box::new(Counter { server: self.0.clone(), keys })
    }

    fn flush(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(self.0.in_flight.closed())
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Server<C> {
    /// The script's answer, or why there was none.
    ///
    /// Tries twice, which every action allows: an idle connection may have been closed, or a busy
    /// thread of ours may have run out the timeout.
    async fn run(&self, command: &Cmd) -> Result<u64, String> {
        let mut connection = lock(&self.connection).clone();
        if let Ok(Ok(answer)) = timeout(TIMEOUT, command.query_async(&mut connection)).await {
            return Ok(answer);
        }
        match timeout(TIMEOUT, command.query_async(&mut connection)).await {
            // The error's own text may hold the server's address.
            Ok(answer) => answer.map_err(|error| error.category().to_owned()),
            Err(_) => Err("timeout".to_owned()),
        }
    }

    /// How long a call must wait; zero too if the server does not say.
    async fn ask(self: Arc<Self>, command: Cmd) -> Duration {
        let answer = self.run(&command).await;
        let resting_until = answer.is_err().then(|| Instant::now() + REST);
        let was_down = std::mem::replace(&mut *lock(&self.resting_until), resting_until).is_some();
        match &answer {
            Ok(_) if was_down => events::redis_back(),
            Err(cause) if !was_down => events::redis_lost(cause),
            _ => {}
        }
        Duration::from_millis(answer.unwrap_or(0)).min(FOREVER)
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Counter<C> {
    /// `EVAL`, not `EVALSHA`: reloading a script would put commands out of order.
    fn command(&self, action: &str) -> Cmd {
        let mut command = redis::cmd("EVAL");
        command.arg(SCRIPT).arg(self.keys.len()).arg(&self.keys[..]).arg(action);
        command
    }

    /// Sends a command without waiting for it.
    fn tell(&self, command: Cmd) {
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let (server, in_flight) = (self.server.clone(), self.server.in_flight.subscribe());
        let mut sending = Box::pin(async move {
            _ = server.run(&command).await;
            drop(in_flight);
        });
        // The first poll puts it on the connection, ahead of whatever the caller sends next.
        if sending.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            runtime.spawn(sending);
        }
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Store for Counter<C> {
    fn take(&self, lease: LeaseId, quota: &Quota) -> Answer {
        if *lock(&self.server.resting_until) > Some(Instant::now()) {
            return Box::pin(std::future::ready(Duration::ZERO));
        }
        let mut command = self.command("take");
        command.arg(lease).arg(millis(LONGEST_ATTEMPT));
        for window in quota.windows() {
            command.arg(window.limit).arg(millis(window.length));
        }
        Box::pin(self.server.clone().ask(command))
    }

    fn end(&self, lease: LeaseId, memory: Duration) {
        if !memory.is_zero() {
            let mut command = self.command("end");
            command.arg(lease).arg(millis(memory));
            self.tell(command);
        }
    }

    fn give_back(&self, lease: LeaseId) {
        let mut command = self.command("give_back");
        command.arg(lease);
        self.tell(command);
    }

    fn block(&self, wait: Duration) {
        if !wait.is_zero() {
            let mut command = self.command("block");
            command.arg(millis(wait));
            self.tell(command);
        }
    }
}

/// Rounds up, so that no window or block comes out short.
fn millis(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000)
}
