//! One counter's file, and a mirror of it in memory that only has to read what others have added.
//!
//! The caller holds the folder's lock.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::Instant;

use super::folder::private_file;
use super::line::{self, Header, Line};
use crate::limiter::Quota;
use crate::limiter::slots::{SlotId, Slots};
use crate::limiter::store::{LeaseId, millis};
use crate::telemetry::events;

/// A longer file is damaged.
const LONGEST_FILE: u64 = 256 << 20;
/// A file is not worth writing anew until it has this many lines.
const FEWEST_TO_COMPACT: usize = 128;

pub(super) struct Log {
    path: PathBuf,
    mirror: Option<Mirror>,
    /// A failure has been reported, and nothing has worked since.
    is_failing: bool,
}

struct Mirror {
    generation: u64,
    bytes: u64,
    lines: usize,
    /// At this many lines the file is compacted. It is twice the lines last needed, so the cost for
    /// each line stays constant.
    compact_at: usize,
    /// The latest time in a line.
    latest: u64,
    /// Stands for the Unix epoch, since `Slots` counts in instants.
    epoch: Instant,
    slots: Slots,
    running: HashMap<LeaseId, SlotId>,
    blocked_until: u64,
}

impl Log {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, mirror: None, is_failing: false }
    }

    /// Records a slot and gives zero, or gives the time to wait for one.
    pub(super) fn take(&mut self, lease: LeaseId, quota: &Quota, now: u64) -> Duration {
        self.with_file(now, |file, mirror| {
            let at = mirror.instant(now);
            mirror.slots.quota.clone_from(quota);
            mirror.slots.advance(at);
            let turn = mirror.slots.turn(0, mirror.instant(mirror.blocked_until.max(now)), at);
            let wait = turn.map_or(Duration::ZERO, |turn| turn - at);
            if wait.is_zero() && !quota.memory().is_zero() {
                mirror.append(file, Line::Take { lease, at: now, keep: millis(quota.memory()) })?;
            }
            Ok(wait)
        })
    }

    pub(super) fn add(&mut self, line: Line, now: u64) {
        self.with_file(now, |file, mirror| mirror.append(file, line).map(|()| Duration::ZERO));
    }

    /// Reports that the file cannot be used, once until it works again. Gives a wait of zero, so
    /// that the call goes on.
    pub(super) fn report(&mut self, cause: &str) -> Duration {
        if !std::mem::replace(&mut self.is_failing, true) {
            events::disk_unusable(cause);
        }
        Duration::ZERO
    }

    fn with_file(
        &mut self,
        now: u64,
        work: impl FnOnce(&mut File, &mut Mirror) -> io::Result<Duration>,
    ) -> Duration {
        let done = self.open(now).and_then(|(mut file, mut mirror)| {
            let wait = work(&mut file, &mut mirror)?;
            self.mirror = Some(mirror);
            Ok(wait)
        });
        self.is_failing &= done.is_err();
        done.unwrap_or_else(|error| self.report(&error.to_string()))
    }

    /// Brings the mirror up to date. It mends a damaged file, and shortens a long one.
    fn open(&mut self, now: u64) -> io::Result<(File, Mirror)> {
        let mut file = private_file().read(true).append(true).open(&self.path)?;
        let damage = match Mirror::catch_up(self.mirror.take(), &mut file, now)? {
            Ok(mirror) if mirror.lines < mirror.compact_at => return Ok((file, mirror)),
            caught_up => caught_up.err(),
        };
        let kept = line::still_needed(&read_from(&mut file, 0)?, now);
        drop(file);
        let mirror = rewrite(&self.path, &kept)?;
        if let Some(damage) = damage {
            events::disk_mended(damage);
        }
        Ok((private_file().append(true).open(&self.path)?, mirror))
    }
}

impl Mirror {
    fn new(generation: u64, bytes: u64) -> Self {
        Self {
            generation,
            bytes,
            lines: 0,
            compact_at: FEWEST_TO_COMPACT,
            latest: 0,
            epoch: Instant::now(),
            slots: Slots::default(),
            running: HashMap::new(),
            blocked_until: 0,
        }
    }

    /// The inner error says what is wrong with the file's content.
    fn catch_up(
        known: Option<Self>,
        file: &mut File,
        now: u64,
    ) -> io::Result<Result<Self, &'static str>> {
        let (length, mut start) = (file.metadata()?.len(), Vec::with_capacity(64));
        Read::take(&*file, Header::LONGEST).read_to_end(&mut start)?;
        let header_length = start.iter().position(|&byte| byte == b'\n').map(|at| at as u64 + 1);
        let mut mirror = match (Header::parse(&start), header_length) {
            (Some(Header::Newer), _) => {
                return Err(io::Error::other("the file has a newer format"));
            }
            _ if length == 0 => return Ok(Ok(Self::new(rand::random(), 0))),
            (Some(Header::Current { generation }), Some(header_length))
                if length <= LONGEST_FILE =>
            {
                known
                    .filter(|known| known.generation == generation && known.bytes <= length)
                    .filter(|known| !line::is_in_the_future(known.latest, now))
                    .unwrap_or_else(|| Self::new(generation, header_length))
            }
            _ => return Ok(Err("it is not a file of limits")),
        };
        if mirror.bytes < length {
            let (text, is_first_reading) = (read_from(file, mirror.bytes)?, mirror.lines == 0);
            for line in line::split(&text) {
                match line {
                    Some(line) if line::is_in_the_future(line.at(), now) => {
                        return Ok(Err("the clock has been put back"));
                    }
                    Some(line) => mirror.apply(line),
                    None => return Ok(Err("a line is damaged")),
                }
            }
            if is_first_reading {
                mirror.compact_at = FEWEST_TO_COMPACT.max(2 * line::still_needed(&text, now).len());
            }
            mirror.bytes = length;
        }
        Ok(Ok(mirror))
    }

    fn append(&mut self, file: &mut File, line: Line) -> io::Result<()> {
        let header = if self.bytes == 0 { Header::text(self.generation) } else { String::new() };
        // In one write, which a process that is killed makes whole or not at all.
        let text = format!("{header}{line}");
        file.write_all(text.as_bytes())?;
        self.bytes += text.len() as u64;
        self.apply(line);
        Ok(())
    }

    /// Applies a line to the mirror. Times in the file are rounded down, so an end counts as 1 ms
    /// later.
    fn apply(&mut self, line: Line) {
        self.lines += 1;
        self.latest = self.latest.max(line.at());
        match line {
            Line::Take { lease, at, .. } => {
                _ = self.running.insert(lease, self.slots.take(self.instant(at)));
            }
            Line::End { lease, at, .. } => {
                let at = self.instant(at + 1);
                // A lease that is not here was granted while the file could not be used.
                let slot = self.running.remove(&lease).unwrap_or_else(|| self.slots.take(at));
                self.slots.end(slot, at);
            }
            Line::Free { lease } => {
                _ = self.running.remove(&lease).map(|slot| self.slots.give_back(slot));
            }
            Line::Block { .. } => self.blocked_until = self.blocked_until.max(line.expires()),
        }
    }

    fn instant(&self, unix_millis: u64) -> Instant {
        self.epoch + Duration::from_millis(unix_millis)
    }
}

/// Replaces the file in one step, so that a crash leaves the old one or the new one.
fn rewrite(path: &Path, lines: &[Line]) -> io::Result<Mirror> {
    let generation = rand::random();
    let mut text = Header::text(generation);
    let mut mirror = Mirror::new(generation, 0);
    for &line in lines {
        _ = write!(text, "{line}");
        mirror.apply(line);
    }
    (mirror.bytes, mirror.compact_at) = (text.len() as u64, FEWEST_TO_COMPACT.max(2 * lines.len()));
    let draft = path.with_file_name("draft");
    private_file().write(true).truncate(true).open(&draft)?.write_all(text.as_bytes())?;
    fs::rename(draft, path)?;
    Ok(mirror)
}

pub(super) fn read_from(file: &mut File, offset: u64) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    Read::take(&*file, LONGEST_FILE).read_to_end(&mut text)?;
    Ok(text)
}
