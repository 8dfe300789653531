//! Stands in for `metrics.rs` without the feature, and compiles to nothing.

use super::{Name, Outcome};
use crate::error::Failure;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stopwatch(());

impl Stopwatch {
    #[inline]
    pub(crate) fn start() -> Self {
        Self(())
    }

    #[inline]
    #[expect(clippy::unused_self)]
    pub(crate) fn start_once(&mut self) {}
}

#[inline]
pub(crate) fn attempt_ended(_: Name, _: Option<&Failure>) {}

#[inline]
pub(crate) fn succeeded(_: Name, _: u32, _: bool, _: Stopwatch) {}

pub(crate) fn call_ended(_: Name, _: Outcome, _: u32, _: Stopwatch) {}

pub(crate) fn limiter_passed(_: Name, _: Stopwatch) {}

pub(crate) fn data_age(_: Name, _: f64) {}

pub(crate) fn degraded(_: Name, _: u64) {}
