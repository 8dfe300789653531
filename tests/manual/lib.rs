//! Compiles and runs every Rust snippet in the README and the manual, as doctests.

#![cfg(doctest)]

macro_rules! pages {
    ($($module:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $module {}
    )*};
}

pages! {
    readme: "README.md",
    adapter: "docs/adapter.md",
    attribute: "docs/attribute.md",
    development: "docs/development.md",
    disk: "docs/disk.md",
    errors: "docs/errors.md",
    from_ksefnik: "docs/from-ksefnik.md",
    guide: "docs/guide.md",
    outages: "docs/outages.md",
    pacing: "docs/pacing.md",
    performance: "docs/performance.md",
    polling: "docs/polling.md",
    redis: "docs/redis.md",
    telemetry: "docs/telemetry.md",
    testing: "docs/testing.md",
    writes: "docs/writes.md",
}
