//! Waiting for a slot: one caller's place in a limiter's line.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;

use super::queue::{Entry, Refusal, Ticket, Turn, WaitLimit};
use super::store::Reply;
use super::{Limiter, Permit, watchdog};
use crate::alarm::Alarm;
use crate::telemetry::{Name, events};

/// A longer wait looks like a hang unless it is announced.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// Dropping it leaves the line.
pub(crate) struct Place {
    limiter: Limiter,
    ticket: Ticket,
    limit: WaitLimit,
    alarm: Alarm,
    since: Instant,
    is_announced: bool,
    /// After a pending poll, whether a slot is free for this waiter, which waits only for the store
    /// or for those ahead to take theirs.
    pub(crate) has_room: bool,
}

impl Place {
    /// Poll it at once.
    pub(crate) fn join(limiter: &Limiter, limit: WaitLimit, entry: Entry) -> Result<Self, Refusal> {
        let since = Instant::now();
        let ticket = limiter.queue().join(limit, entry, since)?;
        let (limiter, alarm) = (limiter.clone(), Alarm::default());
        Ok(Self { limiter, ticket, limit, alarm, since, is_announced: false, has_room: false })
    }

    /// After a pending poll, the time by which this expects to be polled again.
    pub(crate) fn next_poll(&self) -> Instant {
        // A store answers, or is given up on, well within a second.
        let soon = Instant::now() + Duration::from_secs(1);
        self.alarm.at().map_or(soon, |at| at.max(soon))
    }

    pub(crate) fn poll(
        &mut self,
        name: Option<Name>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Permit, Refusal>> {
        loop {
            let now = Instant::now();
            let mut queue = self.limiter.queue();
            let turn = queue.check(self.ticket, cx.waker(), self.limit, now);
            let check = match turn {
                Turn::Now => {
                    let lease = queue.leases.as_mut().and_then(|leases| leases.take());
                    let (limiter, slot) = (self.limiter.clone(), queue.slots.take(now));
                    return Poll::Ready(Ok(Permit { limiter, slot, lease }));
                }
                Turn::Refused(refusal) => return Poll::Ready(Err(refusal)),
                _ if queue.begin_asking(now) => {
                    let quota = queue.slots.quota.clone();
                    drop(queue);
                    // The store may answer at once, so look again.
                    self.limiter.store().inspect(|it| it.take(&quota, Reply::new(&self.limiter)));
                    continue;
                }
                Turn::WhenWoken => None,
                Turn::Later { soonest, check } => Some((soonest, check)),
            };
            self.has_room = check.is_none_or(|(soonest, _)| soonest <= now);
            let needs_watchdog =
                queue.watchdog.is_none() && (queue.len() > 1 || queue.leases.is_some());
            if needs_watchdog {
                queue.watchdog = Some(Box::default());
            }
            drop(queue);
            if needs_watchdog {
                watchdog::spawn(&self.limiter);
            }
            self.limiter.give_back_spare_leases(now);

            let Some((soonest, mut check)) = check else { return Poll::Pending };
            if !self.is_announced && soonest - self.since > LONG_WAIT {
                self.is_announced = true;
                events::long_wait(name, soonest - self.since);
            }
            // A waiter that is not first is normally woken by the one ahead, so its alarm is only a
            // fallback. The alarm backs off, since new blocks can make each estimate too early.
            if check > soonest {
                check += now - self.since;
            }
            ready!(self.alarm.poll(check, cx));
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let now = Instant::now();
        self.limiter.queue().leave(self.ticket, now);
        self.limiter.give_back_spare_leases(now);
    }
}
