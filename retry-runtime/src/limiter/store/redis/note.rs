//! Updates for Redis: an end, an unused slot or a block. They may be delivered late.

use std::sync::Arc;

use redis::Cmd;
use tokio::time::Instant;

use super::{Keys, command};
use crate::limiter::slots::LONGEST_ATTEMPT;
use crate::limiter::store::{Update, millis};
use crate::policy::LONGEST_BLOCK;

#[derive(Clone)]
pub(super) struct Note {
    pub(super) keys: Arc<Keys>,
    pub(super) update: Update,
    pub(super) at: Instant,
}

/// The server's clock read `millis` some time after `asked`.
#[derive(Clone, Copy)]
pub(super) struct ServerTime {
    pub(super) asked: Instant,
    pub(super) millis: u64,
}

impl ServerTime {
    /// The server's time at one of our instants, or a little later.
    fn at(self, instant: Instant) -> u64 {
        let earlier = u64::try_from((self.asked - instant).as_millis()).unwrap_or(u64::MAX);
        self.millis.saturating_add(1 + millis(instant - self.asked)).saturating_sub(earlier)
    }
}

impl Note {
    /// The command for this note. Its times are on the server's clock, so that a late delivery does
    /// not move them.
    pub(super) fn command(&self, clock: Option<ServerTime>) -> Cmd {
        let dated = |instant| clock.map_or_else(String::new, |clock| clock.at(instant).to_string());
        let Keys { slots, block, .. } = &*self.keys;
        match self.update {
            Update::End { lease, memory } => {
                command("end", &[slots]).arg(lease).arg(millis(memory)).arg(dated(self.at)).take()
            }
            Update::GiveBack(lease) => command("give_back", &[slots]).arg(lease).take(),
            Update::Block(wait) => {
                let until = self.at + wait;
                command("block", &[block])
                    .arg(millis(until - Instant::now()))
                    .arg(dated(until))
                    .take()
            }
        }
    }

    /// Whether it would change nothing any more.
    pub(super) fn is_stale(&self, now: Instant) -> bool {
        let matters_for = match self.update {
            // Without this note, the server counts the slot for this long at most.
            Update::End { memory, .. } => LONGEST_ATTEMPT + memory,
            Update::GiveBack(_) => LONGEST_BLOCK,
            Update::Block(wait) => wait,
        };
        self.at + matters_for <= now
    }
}
