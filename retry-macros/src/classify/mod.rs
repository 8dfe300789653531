//! `#[derive(Classify)]`.

mod expand;
mod parse;

pub use expand::expand;
