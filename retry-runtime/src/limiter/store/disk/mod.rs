//! Counters in a folder, for the processes of one machine.
//!
//! Each counter is a file to which lines are added, under one lock for the whole folder. A write
//! takes microseconds and is done on the caller's thread, so that it survives an immediate exit. If
//! another process holds the lock, a slot is asked for again later, and other lines go to a
//! background thread.

mod folder;
mod line;
mod log;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::time::Instant;

use super::{InFlight, LeaseId, Reply, Store, Stores, millis};
use crate::limiter::Quota;
use crate::sync::lock;
use crate::telemetry::events;
use folder::Folder;
use line::Line;
use log::Log;

/// A process that holds the lock this long has been stopped.
const LONGEST_LOCKOUT: Duration = Duration::from_secs(5);
/// A caller that is kept out asks again sooner than this, so a longer gap ends the lockout.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// The one store of each folder that this process has opened. It stays, so that opening the
/// folder again costs no sweep.
static OPENED: Mutex<BTreeMap<PathBuf, Arc<Shared>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Disk(Arc<Shared>);

struct Shared {
    folder: Arc<Folder>,
    /// Lines that could not be written because the lock was taken. `Some` while a thread is waiting
    /// to write them.
    deferred: Mutex<Option<Vec<Deferred>>>,
    /// When the lock was first and last found taken, with no break in between.
    lockout: Mutex<Option<(Instant, Instant)>>,
    in_flight: InFlight,
}

type Deferred = (Arc<Mutex<Log>>, Line);

struct Counter {
    shared: Arc<Shared>,
    log: Arc<Mutex<Log>>,
}

impl Disk {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let path = folder::create(path)?;
        let mut opened = lock(&OPENED);
        let shared = opened.entry(path).or_insert_with_key(|path| {
            let (deferred, lockout, in_flight) = Default::default();
            Arc::new(Shared { folder: Folder::new(path.clone()), deferred, lockout, in_flight })
        });
        let shared = shared.clone();
        drop(opened);
        shared.folder.check_and_sweep()?;
        Ok(Self(shared))
    }

    /// The same for every opening of one folder.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Stores for Disk {
    fn counter(&self, context: Option<&str>, name: &str) -> Box<dyn Store> {
        let log = Log::new(self.0.folder.file_of(context, name));
        Box::new(Counter { shared: self.0.clone(), log: Arc::new(Mutex::new(log)) })
    }

    fn in_flight(&self) -> &InFlight {
        &self.0.in_flight
    }
}

impl Store for Counter {
    fn take(&self, quota: &Quota, reply: Reply) {
        let folder = &self.shared.folder;
        let wait = match folder.try_lock() {
            Ok(Some(_locked)) => {
                *lock(&self.shared.lockout) = None;
                lock(&self.log).take(reply.lease, quota, folder.now())
            }
            Ok(None) => match self.shared.note_lockout() {
                // The longer it lasts, the less often each of thousands of counters asks.
                so_far if so_far < LONGEST_LOCKOUT => {
                    Duration::from_millis(rand::random_range(1..=4)) + so_far / 8
                }
                _ => lock(&self.log).report("another process has held the lock for 5 s"),
            },
            Err(error) => lock(&self.log).report(&error.to_string()),
        };
        folder.sweep_if_due();
        reply.send(wait);
    }

    fn end(&self, lease: LeaseId, memory: Duration) {
        if !memory.is_zero() {
            self.add(Line::End { lease, at: self.shared.folder.now(), keep: millis(memory) });
        }
    }

    fn in_flight(&self) -> &InFlight {
        &self.shared.in_flight
    }

    fn give_back(&self, lease: LeaseId) {
        self.add(Line::Free { lease });
    }

    fn block(&self, wait: Duration) {
        if !wait.is_zero() {
            self.add(Line::Block { at: self.shared.folder.now(), length: millis(wait) });
        }
    }
}

impl Counter {
    fn add(&self, line: Line) {
        match self.shared.folder.try_lock() {
            Ok(Some(_locked)) => lock(&self.log).add(line, self.shared.folder.now()),
            Ok(None) => self.defer(line),
            Err(error) => _ = lock(&self.log).report(&error.to_string()),
        }
    }

    fn defer(&self, line: Line) {
        let mut deferred = lock(&self.shared.deferred);
        if deferred.is_none() {
            let (shared, in_flight, clock) =
                (self.shared.clone(), self.shared.in_flight.begin(), self.shared.folder.clock());
            let writer = move || {
                shared.add_deferred(clock);
                drop(in_flight);
            };
            if let Err(error) = thread::Builder::new().name("ksef-retry-disk".into()).spawn(writer)
            {
                return events::disk_unusable(&error.to_string());
            }
        }
        deferred.get_or_insert_default().push((self.log.clone(), line));
    }
}

impl Shared {
    /// Gives for how long the lock has been taken, as far as is known.
    fn note_lockout(&self) -> Duration {
        let (mut lockout, now) = (lock(&self.lockout), Instant::now());
        let since = lockout.filter(|&(_, last)| now - last <= LONGEST_GAP).map_or(now, |it| it.0);
        *lockout = Some((since, now));
        now - since
    }

    fn add_deferred(&self, clock: impl Fn() -> u64) {
        let locked = self.folder.lock();
        let lines = lock(&self.deferred).take().unwrap_or_default();
        match &locked {
            Ok(_) => lines.into_iter().for_each(|(log, line)| lock(&log).add(line, clock())),
            Err(error) => events::disk_unusable(&error.to_string()),
        }
    }
}
