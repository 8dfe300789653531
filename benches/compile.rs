//! `cargo check` of a crate with 200 annotated functions, its dependencies already built.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const ATTRIBUTES: [(&str, &str); 3] = [
    ("no attribute", ""),
    ("ksef_retry", "#[retry_runtime::ksef_retry(max_attempts = 5, base_delay_ms = 2000)]"),
    ("backon-macros", "#[backon_macros::backon(backoff = backoff, when = is_transient)]"),
];

const PRELUDE: &str = "
use retry_runtime::{Classify, KsefApiError};
pub fn backoff() -> backon::ExponentialBuilder { backon::ExponentialBuilder::default().with_max_times(4) }
pub fn is_transient(error: &KsefApiError) -> bool { error.classify().is_transient() }
async fn get(path: String) -> Result<String, KsefApiError> { Ok(path) }
";

fn main() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compile");
    fs::create_dir_all(root.join("src")).unwrap();
    let manifest = format!(
        "[package]\nname = 'annotated'\nedition = '2024'\n[workspace]\n[dependencies]\nbackon = '1'\n\
         backon-macros = '1'\nretry-runtime = {{ path = '{}/../retry-runtime' }}\n",
        env!("CARGO_MANIFEST_DIR")
    );
    fs::write(root.join("Cargo.toml"), manifest).unwrap();

    let check = |attribute: &str| {
        let functions = (0..200).map(|n| {
            format!(
                "{attribute}\npub async fn get_{n}(base: &str, id: u64) -> Result<usize, KsefApiError> {{\n\
                 let body = get(format!(\"{{base}}/{n}/{{id}}\")).await?;\nOk(body.len())\n}}\n"
            )
        });
        fs::write(root.join("src/lib.rs"), PRELUDE.to_owned() + &functions.collect::<String>())
            .unwrap();
        let start = Instant::now();
        let mut cargo = Command::new(env!("CARGO"));
        assert!(
            cargo
                .args(["check", "-q"])
                .env("CARGO_INCREMENTAL", "0")
                .current_dir(&root)
                .status()
                .unwrap()
                .success()
        );
        start.elapsed()
    };
    // In turns, so that a slow spell of the machine falls on all alike.
    let rounds = [(); 15].map(|()| ATTRIBUTES.map(|(_, attribute)| check(attribute)));
    println!("| 200 functions | Best of {} |", rounds.len());
    for (at, (name, _)) in ATTRIBUTES.into_iter().enumerate() {
        println!("| {name} | {:.2?} |", rounds.iter().map(|round| round[at]).min().unwrap());
    }
}
