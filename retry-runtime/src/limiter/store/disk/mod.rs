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

use super::{InFlight, Reply, Store, Stores, Update, millis};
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
static OPENED: Mutex<BTreeMap<PathBuf, Arc<Disk>>> = Mutex::new(BTreeMap::new());

pub(crate) struct Disk {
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
    disk: Arc<Disk>,
    log: Arc<Mutex<Log>>,
}

impl Stores for Disk {
    fn counter(self: Arc<Self>, context: Option<&str>, name: &str) -> Box<dyn Store> {
        let log = Log::new(self.folder.file_of(context, name));
        Box::new(Counter { disk: self, log: Arc::new(Mutex::new(log)) })
    }
}

impl Store for Counter {
    fn take(&self, quota: &Quota, reply: Reply) {
        let folder = &self.disk.folder;
        let wait = match folder.try_lock() {
            Ok(Some(_locked)) => {
                *lock(&self.disk.lockout) = None;
                lock(&self.log).take(reply.lease, quota, folder.now())
            }
            Ok(None) => match self.disk.note_lockout() {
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

    fn tell(&self, update: Update) {
        let (folder, at) = (&self.disk.folder, self.disk.folder.now());
        let line = match update {
            Update::End { lease, memory } => Line::End { lease, at, keep: millis(memory) },
            Update::GiveBack(lease) => Line::Free { lease },
            Update::Block(wait) => Line::Block { at, length: millis(wait) },
        };
        match folder.try_lock() {
            Ok(Some(_locked)) => lock(&self.log).add(line, folder.now()),
            Ok(None) => self.defer(line),
            Err(error) => _ = lock(&self.log).report(&error.to_string()),
        }
    }

    fn in_flight(&self) -> &InFlight {
        &self.disk.in_flight
    }
}

impl Counter {
    fn defer(&self, line: Line) {
        let mut deferred = lock(&self.disk.deferred);
        if deferred.is_none() {
            let (disk, in_flight, clock) =
                (self.disk.clone(), self.disk.in_flight.begin(), self.disk.folder.clock());
            let writer = move || {
                disk.add_deferred(clock);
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

impl Disk {
    pub(crate) fn open(path: &Path) -> io::Result<Arc<Self>> {
        let new = |path: &PathBuf| {
            let (deferred, lockout, in_flight) = Default::default();
            Arc::new(Self { folder: Folder::new(path.clone()), deferred, lockout, in_flight })
        };
        let path = folder::create(path)?;
        let disk = lock(&OPENED).entry(path).or_insert_with_key(new).clone();
        disk.folder.check_and_sweep().map(|()| disk)
    }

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
