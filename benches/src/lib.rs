//! The same work through each library, for the benchmarks to measure.

pub mod calls;
pub mod sends;

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
