//! The folder: its lock, its file names, its clock, and the removal of old files.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions, ReadDir, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{io, thread};

use tokio::time::Instant;

use super::line::{self, Header, JUMP};
use super::log::read_from;
use crate::sync::lock;
use crate::telemetry::events;

const EXTENSION: &str = "limits";
const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// Opening a folder again within this time neither checks nor sweeps it.
const JUST_SWEPT: Duration = Duration::from_secs(5);
/// A short job may end before a thread gets to work, so this much of a sweep is done at once.
const SWEEP_ON_OPENING: Duration = Duration::from_millis(50);
/// Another process holds the lock for microseconds, unless it has been preempted.
const TRIES: u32 = 20;

pub(super) struct Folder {
    path: PathBuf,
    lock_path: PathBuf,
    /// The threads of this process take turns here, which is quicker than trying the file.
    turn: Mutex<()>,
    clock: Mutex<Times>,
}

struct Times {
    /// The wall clock and the monotonic one, when they were last read.
    last: (u64, Instant),
    last_sweep: Option<Instant>,
}

/// The operating system releases the lock if the process dies.
pub(super) struct Locked<'a> {
    file: File,
    _turn: Option<MutexGuard<'a, ()>>,
}

impl Drop for Locked<'_> {
    /// Windows may take its time over a lock that is only closed.
    fn drop(&mut self) {
        _ = self.file.unlock();
    }
}

impl Folder {
    pub(super) fn new(path: PathBuf) -> Arc<Self> {
        let now = Instant::now();
        let clock = Mutex::new(Times { last: (wall_clock(now), now), last_sweep: None });
        Arc::new(Self { lock_path: path.join("lock"), path, turn: Mutex::new(()), clock })
    }

    /// Fails if one of our files cannot be opened, as after a run under another user.
    pub(super) fn check_and_sweep(self: &Arc<Self>) -> io::Result<()> {
        self.lock_file().map_err(|error| naming(&self.lock_path, &error))?;
        if lock(&self.clock).last_sweep.is_some_and(|at| at.elapsed() < JUST_SWEPT) {
            return Ok(());
        }
        for file in fs::read_dir(&self.path).map_err(|error| naming(&self.path, &error))? {
            let path = file?.path();
            if (path.extension() == Some(OsStr::new(EXTENSION)) || path.ends_with("draft"))
                && let Err(error) = File::options().read(true).append(true).open(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(naming(&path, &error));
            }
        }
        lock(&self.clock).last_sweep = Some(Instant::now());
        self.sweep(SWEEP_ON_OPENING);
        Ok(())
    }

    /// A hash, so that no context id can name a path, clash by its case or be too long.
    pub(super) fn file_of(&self, context: Option<&str>, counter: &str) -> PathBuf {
        let name =
            context.map_or_else(|| counter.to_owned(), |context| format!("{counter}\n{context}"));
        self.path.join(format!("{}.{EXTENSION}", sha1_smol::Sha1::from(name).digest()))
    }

    /// `None` if another process has the lock.
    pub(super) fn try_lock(&self) -> io::Result<Option<Locked<'_>>> {
        let (turn, file) = (lock(&self.turn), self.lock_file()?);
        for _ in 0..TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Locked { file, _turn: Some(turn) })),
                Err(TryLockError::WouldBlock) => thread::yield_now(),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Blocks until it has the lock, so call it only from a background thread.
    pub(super) fn lock(&self) -> io::Result<Locked<'_>> {
        let file = self.lock_file()?;
        file.lock().map(|()| Locked { file, _turn: None })
    }

    /// Unix milliseconds.
    pub(super) fn now(&self) -> u64 {
        let mut clock = lock(&self.clock);
        let instant = Instant::now();
        let (now, (then, then_instant)) = (wall_clock(instant), clock.last);
        clock.last = (now, instant);
        drop(clock);
        // Only another runtime's paused clock can be behind.
        if instant >= then_instant
            && now.abs_diff(then + whole_millis(instant - then_instant)) > JUMP
        {
            events::clock_jumped();
        }
        now
    }

    /// The same clock, for a thread outside the runtime.
    pub(super) fn clock(&self) -> impl Fn() -> u64 + Send + use<> {
        let (now, start) = (self.now(), std::time::Instant::now());
        move || now + whole_millis(start.elapsed())
    }

    pub(super) fn sweep_if_due(self: &Arc<Self>) {
        let mut clock = lock(&self.clock);
        if clock.last_sweep.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL) {
            clock.last_sweep = Some(Instant::now());
            drop(clock);
            self.sweep(Duration::ZERO);
        }
    }

    /// Removes the files in which nothing matters any more: here for as long as is `allowed`, and
    /// then in a thread. A sweep that fails only leaves work for the next one.
    fn sweep(self: &Arc<Self>, allowed: Duration) {
        let Ok(mut files) = fs::read_dir(&self.path) else { return };
        let (start, now) = (std::time::Instant::now(), self.now());
        if !self.sweep_while(&mut files, now, || start.elapsed() < allowed) {
            let folder = self.clone();
            _ = thread::Builder::new()
                .name("ksef-retry-sweep".into())
                .spawn(move || folder.sweep_while(&mut files, now, || true));
        }
    }

    /// Says whether it got to the end.
    fn sweep_while(&self, files: &mut ReadDir, now: u64, has_time: impl Fn() -> bool) -> bool {
        while has_time() {
            let Some(Ok(file)) = files.next() else { return true };
            let path = file.path();
            // Checked before and after locking, so that a file that stays needs no lock.
            if path.extension() == Some(OsStr::new(EXTENSION))
                && is_expired(&path, now)
                && let Ok(Some(_locked)) = self.try_lock()
                && is_expired(&path, now)
            {
                _ = fs::remove_file(path);
            }
        }
        false
    }

    fn lock_file(&self) -> io::Result<File> {
        let open = || private_file().write(true).open(&self.lock_path);
        match open() {
            // The folder has been deleted since it was opened.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                create(&self.path).and_then(|_| open())
            }
            opened => opened,
        }
    }
}

fn is_expired(path: &Path, now: u64) -> bool {
    let Ok(text) = File::open(path).and_then(|mut file| read_from(&mut file, 0)) else {
        return false;
    };
    match Header::parse(&text) {
        Some(Header::Current { .. }) => line::is_all_expired(&text, now),
        _ => text.is_empty(),
    }
}

/// Unix milliseconds, shifted by as much as tokio's clock differs from the real one. So tests that
/// pause tokio's clock can use a folder without real waits.
fn wall_clock(instant: Instant) -> u64 {
    let (wall, real) = (SystemTime::now(), std::time::Instant::now());
    let wall = wall.duration_since(UNIX_EPOCH).unwrap_or_default() + (instant.into_std() - real);
    whole_millis(wall.saturating_sub(real - instant.into_std()))
}

fn whole_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn naming(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot use {}: {error}", path.display()))
}

/// Makes the folder, for its owner alone, and gives its one true path.
pub(super) fn create(path: &Path) -> io::Result<PathBuf> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
        .recursive(true)
        .create(path)
        .and_then(|()| fs::canonicalize(path))
        .map_err(|it| naming(path, &it))
}

pub(super) fn private_file() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true);
    options
}
