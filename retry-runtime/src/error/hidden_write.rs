//! Finds the error of a write inside an error type that cannot be searched.
//!
//! A write in another task is known only by its error, and a hand-written `Classify` may hide that.
//! But an error is dropped before a retry, and the `KsefApiError` inside it is dropped with it.

use std::cell::Cell;

use super::KsefApiError;

enum Search {
    Off,
    On,
    Found(KsefApiError),
}

thread_local!(static SEARCH: Cell<Search> = const { Cell::new(Search::Off) });

/// Drops a failed result, and gives the write's error that was inside it, if one was.
pub(crate) fn drop_and_find<R>(result: R) -> Option<KsefApiError> {
    SEARCH.set(Search::On);
    drop(result);
    if let Search::Found(write) = SEARCH.replace(Search::Off) { Some(write) } else { None }
}

impl Drop for KsefApiError {
    fn drop(&mut self) {
        if self.history().from_write {
            _ = SEARCH.try_with(|search| {
                search.set(match search.replace(Search::Off) {
                    Search::On => Search::Found(self.clone()),
                    other => other,
                });
            });
        }
    }
}
