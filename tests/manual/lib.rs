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
    other_apis: "docs/other-apis.md",
    outages: "docs/outages.md",
    pacing: "docs/pacing.md",
    performance: "docs/performance.md",
    polling: "docs/polling.md",
    redis: "docs/redis.md",
    telemetry: "docs/telemetry.md",
    testing: "docs/testing.md",
    writes: "docs/writes.md",
}

/// A link between published pages works in rustdoc only if `links.md` defines its label.
///
/// ```
/// let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/retry-runtime/manual");
/// let links = std::fs::read_to_string(format!("{folder}/links.md")).unwrap();
/// for page in std::fs::read_dir(folder).unwrap() {
///     for line in std::fs::read_to_string(page.unwrap().path()).unwrap().lines() {
///         let mut inline = line.split("](").skip(1).filter_map(|rest| rest.split(')').next());
///         assert!(!inline.any(|target| target.contains(".md")), "use a reference link: {line}");
///         if let Some((label, _)) = line.split_once("]: ").filter(|_| line.starts_with('[')) {
///             assert!(links.contains(&format!("{label}]: ")), "add it to links.md: {line}");
///         }
///     }
/// }
/// ```
mod links {}
