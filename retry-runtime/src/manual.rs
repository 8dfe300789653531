//! The manual. Start with the [guide].
//!
//! # In the repository
//!
//! Two more pages are only in the repository: `docs/performance.md` has measured figures and their
//! method, and `docs/development.md` has the layout of the code.

// The pages' link labels are the names of these modules.
#![allow(rustdoc::redundant_explicit_links)]

/// Markdown takes the first definition of a link, so `links.md` overrides a page's own, which are
/// for the repository. `tests/manual` runs the snippets, since they need more crates than this has.
macro_rules! pages {
    ($($module:ident $file:literal: $summary:literal,)*) => {$(
        #[doc = concat!(
            $summary, "\n\n",
            include_str!("../manual/links.md"), "\n",
            include_str!(concat!("../manual/", $file)),
        )]
        pub mod $module {}
    )*};
}

pages! {
    guide "guide.md": "A paced sync and a safe send in one program; which part to use when.",
    attribute "attribute.md": "`#[ksef_retry]`: options, waits, the three rules, arguments, and `with_http_retry`.",
    adapter "adapter.md": "`Adapter`: tokens, timeouts, reqwest, middleware, tower, generated clients.",
    errors "errors.md": "`KsefApiError`, decoding, and your own error types.",
    writes "writes.md": "What is never sent twice, and where that guarantee ends.",
    other_apis "other-apis.md": "Idempotency keys, reads by POST, streams and transactions.",
    pacing "pacing.md": "Limiters and KSeF's limits.",
    disk "disk.md": "Limits that outlive a restart, for the processes of one machine.",
    redis "redis.md": "Limits shared between machines.",
    polling "polling.md": "`poll_until`, `Watch` and `Coalescer`.",
    outages "outages.md": "`Breaker`.",
    telemetry "telemetry.md": "Events, metrics and queries.",
    testing "testing.md": "Testing annotated functions.",
    from_ksefnik "from-ksefnik.md": "The names of @ksefnik/http, and ours.",
}
