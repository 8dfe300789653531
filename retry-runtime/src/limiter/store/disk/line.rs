//! The file format, version 1. `docs/disk.md` describes it.

use std::collections::HashMap;
use std::fmt;

use crate::limiter::quota::FOREVER;
use crate::limiter::slots::LONGEST_ATTEMPT;
use crate::limiter::store::{LeaseId, millis};
use crate::policy::LONGEST_BLOCK;

const MAGIC: &str = "ksef-retry-limits";
const VERSION: u32 = 1;
/// The year 2248. A later time is damage, and could overflow an `Instant`.
const LATEST: u64 = 1 << 43;

/// A clock that is off by more milliseconds than this has jumped.
pub(super) const JUMP: u64 = 5000;

/// The first line.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Header {
    /// The generation changes when the file is written anew, so that readers start over.
    Current {
        generation: u64,
    },
    Newer,
}

/// Times are Unix milliseconds. `keep` is how long a slot counts after it has ended.
#[derive(Clone, Copy)]
pub(super) enum Line {
    Take { lease: LeaseId, at: u64, keep: u64 },
    End { lease: LeaseId, at: u64, keep: u64 },
    Free { lease: LeaseId },
    Block { at: u64, length: u64 },
}

impl Header {
    pub(super) const LONGEST: u64 = 64;

    pub(super) fn parse(start_of_file: &[u8]) -> Option<Self> {
        let line = start_of_file.split(|&byte| byte == b'\n').next()?;
        let mut words = line.split(u8::is_ascii_whitespace).map(str::from_utf8);
        let mut word = || words.next()?.ok();
        match (word()?, word()?.parse().ok()?) {
            (MAGIC, VERSION) => {
                Some(Self::Current { generation: u64::from_str_radix(word()?, 16).ok()? })
            }
            (MAGIC, VERSION..) => Some(Self::Newer),
            _ => None,
        }
    }

    pub(super) fn text(generation: u64) -> String {
        format!("{MAGIC} {VERSION} {generation:016x}\n")
    }
}

impl Line {
    /// `text` includes its line break, without which it was not written whole.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(text.strip_suffix(b"\n")?).ok()?.split_ascii_whitespace();
        let kind = words.next()?;
        let mut number =
            |radix, most| u64::from_str_radix(words.next()?, radix).ok().filter(|&it| it <= most);
        let line = match kind {
            "take" | "end" => {
                let (lease, at, keep) =
                    (number(16, u64::MAX)?, number(10, LATEST)?, number(10, millis(FOREVER))?);
                if kind == "take" {
                    Self::Take { lease, at, keep }
                } else {
                    Self::End { lease, at, keep }
                }
            }
            "free" => Self::Free { lease: number(16, u64::MAX)? },
            "block" => {
                Self::Block { at: number(10, LATEST)?, length: number(10, millis(LONGEST_BLOCK))? }
            }
            _ => return None,
        };
        words.next().is_none().then_some(line)
    }

    /// When it was written, or 0 if it does not say.
    pub(super) fn at(self) -> u64 {
        match self {
            Self::Take { at, .. } | Self::End { at, .. } | Self::Block { at, .. } => at,
            Self::Free { .. } => 0,
        }
    }

    pub(super) fn lease(self) -> Option<LeaseId> {
        match self {
            Self::Take { lease, .. } | Self::End { lease, .. } | Self::Free { lease } => {
                Some(lease)
            }
            Self::Block { .. } => None,
        }
    }

    /// Until when it matters, if it is the last line about its lease.
    pub(super) fn expires(self) -> u64 {
        match self {
            Self::Take { at, keep, .. } => at + millis(LONGEST_ATTEMPT) + keep,
            Self::End { at, keep, .. } => at + 1 + keep,
            Self::Free { .. } => 0,
            Self::Block { at, length } => at + 1 + length,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Take { lease, at, keep } => writeln!(f, "take {lease:016x} {at} {keep}"),
            Self::End { lease, at, keep } => writeln!(f, "end {lease:016x} {at} {keep}"),
            Self::Free { lease } => writeln!(f, "free {lease:016x}"),
            Self::Block { at, length } => writeln!(f, "block {at} {length}"),
        }
    }
}

pub(super) fn is_in_the_future(at: u64, now: u64) -> bool {
    at > now + JUMP
}

/// `None` for each line that is damaged, and for the header.
pub(super) fn split(text: &[u8]) -> impl Iterator<Item = Option<Line>> {
    text.split_inclusive(|&byte| byte == b'\n').map(Line::parse)
}

/// The lines that can be read and still matter, in their order. Any from the future were written
/// under a clock that has since been put back.
pub(super) fn still_needed(text: &[u8], now: u64) -> Vec<Line> {
    unexpired(split(text).flatten().filter(|line| !is_in_the_future(line.at(), now)).collect(), now)
}

/// Whether every line has expired. A slow sweep passes an old `now`, so unlike `still_needed` this
/// keeps lines from the future.
pub(super) fn is_all_expired(text: &[u8], now: u64) -> bool {
    unexpired(split(text).flatten().collect(), now).is_empty()
}

fn unexpired(mut lines: Vec<Line>, now: u64) -> Vec<Line> {
    let last: HashMap<_, _> =
        lines.iter().filter_map(|line| Some((line.lease()?, line.expires()))).collect();
    lines.retain(|line| line.lease().map_or(line.expires(), |lease| last[&lease]) > now);
    lines
}
