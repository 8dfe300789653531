//! Counters in Redis or Valkey. The rules are in `counter.lua`.

mod note;
mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::Cmd;
use redis::aio::ConnectionLike;
use tokio::time::Instant;

use super::{InFlight, LeaseId, Reply, Store, Stores, millis};
use crate::limiter::Quota;
use crate::limiter::slots::LONGEST_ATTEMPT;
use crate::telemetry::events;
use note::{Action, Note};
use server::Server;

/// The version changes whenever a key's name or content does.
const PREFIX: &str = "ksef-retry:v1";
const SCRIPT: &str = include_str!("counter.lua");
/// Outside text must not be able to end the hash tag or pose as a separator.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(crate) struct Redis<C> {
    server: Arc<Server<C>>,
    namespace: String,
}

struct Counter<C> {
    server: Arc<Server<C>>,
    keys: Arc<Keys>,
}

struct Keys {
    slots: String,
    block: String,
    /// The hash tag is empty. A cluster ignores such a tag, so the two keys need a command each.
    are_apart: bool,
    has_wrong_type: AtomicBool,
}

impl<C> Redis<C> {
    pub(crate) fn new(connection: C, namespace: &str) -> Self {
        let namespace = utf8_percent_encode(namespace, ESCAPED).to_string();
        Self { server: Arc::new(Server::new(connection)), namespace }
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Stores for Redis<C> {
    fn counter(&self, context: Option<&str>, name: &str) -> Box<dyn Store> {
        let tag = match context {
            Some(id) => format!("{}:{}", self.namespace, utf8_percent_encode(id, ESCAPED)),
            None => self.namespace.clone(),
        };
        let [slots, block] =
            ["slots", "block"].map(|part| format!("{PREFIX}:{{{tag}}}:{name}:{part}"));
        let keys = Keys { slots, block, are_apart: tag.is_empty(), has_wrong_type: false.into() };
        Box::new(Counter { server: self.server.clone(), keys: Arc::new(keys) })
    }

    fn in_flight(&self) -> &InFlight {
        &self.server.in_flight
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Counter<C> {
    fn tell(&self, action: Action) {
        self.server.tell(Note { keys: self.keys.clone(), action, at: Instant::now() });
    }
}

impl<C: ConnectionLike + Clone + Send + 'static> Store for Counter<C> {
    fn take(&self, quota: &Quota, reply: Reply) {
        let Keys { slots, block, are_apart, .. } = &*self.keys;
        let mut take =
            if *are_apart { command("take", &[slots]) } else { command("take", &[slots, block]) };
        take.arg(reply.lease).arg(millis(LONGEST_ATTEMPT));
        for window in quota.windows() {
            take.arg(window.limit).arg(millis(window.length));
        }
        let commands = are_apart.then(|| command("blocked", &[block])).into_iter().chain([take]);
        self.server.ask(self.keys.clone(), commands.collect(), reply);
    }

    fn end(&self, lease: LeaseId, memory: Duration) {
        if !memory.is_zero() {
            self.tell(Action::End { lease, memory });
        }
    }

    fn in_flight(&self) -> &InFlight {
        &self.server.in_flight
    }

    fn give_back(&self, lease: LeaseId) {
        self.tell(Action::GiveBack(lease));
    }

    fn block(&self, wait: Duration) {
        if !wait.is_zero() {
            self.tell(Action::Block(wait));
        }
    }
}

impl Keys {
    /// Reports once that another program has stored a value of another type under one of the keys.
    fn report_wrong_type(&self) {
        if !self.has_wrong_type.swap(true, Ordering::Relaxed) {
            events::redis_key_unusable();
        }
    }
}

/// `EVAL`, not `EVALSHA`, so that a server that has lost its scripts needs no special care.
fn command(action: &str, keys: &[&String]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(action);
    command
}
