//! Counters in Redis or Valkey. The rules are in `counter.lua`.

mod note;
mod server;

use std::sync::{Arc, Once};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redis::Cmd;
use redis::aio::ConnectionLike;
use tokio::time::Instant;

use super::{InFlight, Reply, Store, Stores, Update, millis};
use crate::limiter::Quota;
use crate::limiter::slots::LONGEST_ATTEMPT;
use note::Note;
pub(crate) use server::Server;

/// The version changes whenever a key's name or content does.
const PREFIX: &str = "ksef-retry:v1";
const SCRIPT: &str = include_str!("counter.lua");
/// Outside text must not be able to end the hash tag or pose as a separator.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

struct Counter<C> {
    server: Arc<Server<C>>,
    keys: Arc<Keys>,
}

struct Keys {
    slots: String,
    block: String,
    /// The hash tag is empty. A cluster ignores such a tag, so the two keys need a command each.
    are_apart: bool,
    /// Reports that another program has stored a value of another type under one of the keys.
    wrong_type: Once,
}

impl<C: ConnectionLike + Clone + Send + 'static> Stores for Server<C> {
    fn counter(self: Arc<Self>, context: Option<&str>, name: &str) -> Box<dyn Store> {
        let namespace = utf8_percent_encode(&self.namespace, ESCAPED);
        let tag = match context {
            Some(id) => format!("{namespace}:{}", utf8_percent_encode(id, ESCAPED)),
            None => namespace.to_string(),
        };
        let [slots, block] =
            ["slots", "block"].map(|part| format!("{PREFIX}:{{{tag}}}:{name}:{part}"));
        let keys = Keys { slots, block, are_apart: tag.is_empty(), wrong_type: Once::new() };
        Box::new(Counter { server: self, keys: Arc::new(keys) })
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

    fn tell(&self, update: Update) {
        self.server.tell(Note { keys: self.keys.clone(), update, at: Instant::now() });
    }

    fn in_flight(&self) -> &InFlight {
        &self.server.in_flight
    }
}

/// `EVAL`, not `EVALSHA`, so that a server that has lost its scripts needs no special care.
fn command(action: &str, keys: &[&String]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(SCRIPT).arg(keys.len()).arg(keys).arg(action);
    command
}
