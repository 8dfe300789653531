//! Opens a file of limits that holds the input. Whatever it says, calls must go on.

#![no_main]

use std::fs;
use std::path::Path;
use std::time::Duration;

use retry_runtime::{Group, KsefLimiters};

async fn take_a_slot(folder: &Path) {
    let limiter = KsefLimiters::on_disk(folder).unwrap().context("a").group(Group::InvoiceSend);
    // A block lasts a day at most, and the longest window is an hour.
    let longest = Duration::from_secs(26 * 3600);
    drop(tokio::time::timeout(longest, limiter.acquire()).await.expect("a slot comes"));
}

async fn run(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    take_a_slot(folder.path()).await;
    let mut paths = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
    let file = paths.find(|path| path.extension().is_some_and(|it| it == "limits")).unwrap();
    // `@` stands for about now, so that the input can name times that count.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs().to_string();
    let lines = input.split(|&byte| byte == b'@').collect::<Vec<_>>().join(now.as_bytes());
    let kept = if input.len().is_multiple_of(4) { Vec::new() } else { fs::read(&file).unwrap() };
    fs::write(file, [kept, lines].concat()).unwrap();
    take_a_slot(folder.path()).await;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(run(input));
});
