use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::poll;
use retry_runtime::{Group, KsefLimiters, Limiter, Quota};
use tempfile::tempdir;
use tokio::time::{advance, pause, sleep};

use crate::suite::{limiter, refusal};
use crate::support::{Log, ms, secs};

/// As a new process would have it.
fn hourly(folder: impl AsRef<Path>, limit: u32) -> Limiter {
    limiter(&KsefLimiters::on_disk(folder).unwrap(), Quota::new().per_hour(limit))
}

fn counters(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "limits")).collect()
}

async fn free_slots(limiter: &Limiter) -> u32 {
    let mut count = 0;
    while refusal(limiter).await.is_none() {
        count += 1;
    }
    count
}

/// The library's warnings, other than those of the refused calls.
fn warnings(log: &Log) -> Vec<String> {
    log.events().into_iter().filter(|event| !event.contains("giving up")).collect()
}

/// A folder in which two slots are spent, and their file.
async fn used_folder() -> (tempfile::TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    assert_eq!(free_slots(&hourly(&folder, 2)).await, 2);
    let file = counters(&folder).remove(0);
    (folder, file)
}

pub async fn a_restart_remembers_windows_and_blocks_with_no_flush() {
    pause();
    let (folder, _) = used_folder().await;
    KsefLimiters::on_disk(&folder)
        .unwrap()
        .context("a")
        .group(Group::Anonymous)
        .block_for(secs(500));
    std::mem::forget(hourly(&folder, 3).acquire().await);

    advance(secs(100)).await;
    assert_eq!(refusal(&hourly(&folder, 3)).await.unwrap().as_secs(), 3500);
    let anonymous = KsefLimiters::on_disk(&folder).unwrap().context("b").group(Group::Anonymous);
    assert_eq!(refusal(&anonymous).await.unwrap().as_secs(), 400);
    // The permit that was never dropped counts as ended after a minute.
    advance(secs(3510)).await;
    assert_eq!(free_slots(&hourly(&folder, 3)).await, 2);
}

/// Stored data must stay readable by later releases, so do not change the sample.
pub async fn a_version_1_folder_is_read() {
    /// Ten minutes after the sample was written, in January 2100.
    const THEN: u64 = 4_102_445_400;
    pause();
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    for _ in 0..100 {
        advance(secs(THEN).saturating_sub(now) / 100).await;
    }
    let (folder, log) = (tempdir().unwrap(), Log::start());
    for file in counters(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/limits-v1")) {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let seconds = async |limiter: Limiter| refusal(&limiter).await.unwrap().as_secs_f64();
    assert!((seconds(hourly(&folder, 2)).await - 3000.0).abs() < 2.0, "the slot that ended");
    assert!((seconds(hourly(&folder, 1)).await - 3062.0).abs() < 2.0, "the slot that never did");
    assert_eq!(free_slots(&hourly(&folder, 3)).await, 1, "the slot that was freed");
    let anonymous = KsefLimiters::on_disk(&folder).unwrap().context("a").group(Group::Anonymous);
    assert!((seconds(anonymous).await - 2400.0).abs() < 2.0);
    assert_eq!(warnings(&log), [""; 0]);
}

pub async fn damage_gives_an_event_and_what_is_left_still_counts() {
    type Damage = fn(Vec<u8>) -> Vec<u8>;
    let cases: [(Damage, u32); 5] = [
        (|text| [&text[..], b"take 00ab 17"].concat(), 3),
        (|text| [&text[..], b"\0\0\xff\nblock 1 99999999999999\n"].concat(), 3),
        (|text| text[..text.len() - 3].to_vec(), 3),
        (|text| text[5..].to_vec(), 3),
        (|_| vec![0; 4096], 5),
    ];
    for (damage, left) in cases {
        let ((folder, file), log) = (used_folder().await, Log::start());
        fs::write(&file, damage(fs::read(&file).unwrap())).unwrap();
        assert_eq!(free_slots(&hourly(&folder, 5)).await, left);
        assert_eq!(free_slots(&hourly(&folder, 5)).await, 0, "it is shared again");
        assert!(matches!(&warnings(&log)[..], [event] if event.contains("written anew")));
    }
}

pub async fn a_file_that_cannot_be_used_leaves_the_processs_own_limits() {
    let mut breakages: Vec<fn(&Path)> = vec![|file| fs::create_dir(file).unwrap()];
    // Every write to this device fails as on a full disk.
    #[cfg(target_os = "linux")]
    breakages.push(|file| std::os::unix::fs::symlink("/dev/full", file).unwrap());
    for breakage in breakages {
        let (folder, file) = used_folder().await;
        let (limiter, log) = (hourly(&folder, 5), Log::start());
        fs::remove_file(&file).unwrap();
        breakage(&file);
        assert_eq!(free_slots(&limiter).await, 5);
        assert!(matches!(&warnings(&log)[..], [event] if event.contains("cannot be used")));
    }
}

pub async fn a_newer_format_is_left_untouched() {
    let ((folder, file), log) = (used_folder().await, Log::start());
    let newer = "ksef-retry-limits 2\nanything at all";
    fs::write(&file, newer).unwrap();
    assert_eq!(free_slots(&hourly(&folder, 5)).await, 5);
    assert_eq!(fs::read_to_string(&file).unwrap(), newer);
    assert!(matches!(&warnings(&log)[..], [event] if event.contains("newer format")));
}

pub async fn a_clock_that_was_put_back_gives_an_event() {
    let (folder, log) = (tempdir().unwrap(), Log::start());
    let path = folder.path().to_owned();
    let tomorrow = std::thread::spawn(move || {
        crate::support::on_paused_clock(async {
            advance(secs(86_400)).await;
            free_slots(&hourly(path, 2)).await
        })
    });
    assert_eq!((tomorrow.join().unwrap(), free_slots(&hourly(&folder, 2)).await), (2, 2));
    assert!(matches!(&warnings(&log)[..], [event] if event.contains("clock")));
}

pub async fn a_context_id_names_no_path_and_the_folder_is_private() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("state/ksef");
    let ids = ["../../out", "/tmp/out", "..\\out", "CON", "con", "a\0b", "", &"long".repeat(999)];
    for id in ids {
        KsefLimiters::on_disk(&folder)
            .unwrap()
            .context(id)
            .route("GET", "/tokens/1")
            .block_for(secs(99));
    }
    assert_eq!((counters(&folder).len(), fs::read_dir(&parent).unwrap().count()), (ids.len(), 1));
    #[cfg(unix)]
    for path in counters(&folder).iter().chain([&folder]) {
        assert_eq!(
            std::os::unix::fs::PermissionsExt::mode(&fs::metadata(path).unwrap().permissions())
                & 0o077,
            0
        );
    }
}

pub async fn the_folder_follows_use() {
    pause();
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("notes.txt"), "").unwrap();
    let ksef = KsefLimiters::on_disk(&folder).unwrap();
    let busy = limiter(&ksef, Quota::new().per_second(10));
    for _ in 0..3000 {
        drop(busy.acquire().await);
    }
    assert!(fs::metadata(&counters(&folder)[0]).unwrap().len() < 10_000);

    for id in 0..20 {
        drop(ksef.context(id.to_string()).group(Group::Other).acquire().await);
    }
    // A new process clears up, and so does one that keeps running.
    for (restarts, after, left) in [(true, 3000, 20), (false, 700, 1), (true, 5, 0)] {
        advance(secs(after)).await;
        if restarts {
            drop(KsefLimiters::on_disk(&folder).unwrap());
        } else {
            drop(busy.acquire().await);
        }
        let settled = (0..1000).any(|_| {
            std::thread::sleep(ms(10));
            counters(&folder).len() == left
        });
        assert!(settled, "{left}");
    }
    assert!(folder.path().join("notes.txt").exists());
}

pub async fn a_running_process_follows_a_file_that_another_has_rewritten() {
    pause();
    let (folder, log) = (tempdir().unwrap(), Log::start());
    let (ours, theirs) = (hourly(&folder, 25), hourly(&folder, 200));
    drop(ours.acquire().await);
    // The first 60 have expired when the file is rewritten, during the next 20.
    for requests in [60, 20] {
        advance(secs(500)).await;
        for _ in 0..requests {
            drop(theirs.acquire().await);
        }
        advance(secs(3200)).await;
    }
    assert_eq!((free_slots(&ours).await, warnings(&log)), (5, vec![]));
}

pub async fn the_file_of_a_request_that_never_ended_goes_too() {
    pause();
    let folder = tempdir().unwrap();
    std::mem::forget(hourly(&folder, 1).acquire().await);
    for (after, left) in [(3650, 1), (20, 0)] {
        advance(secs(after)).await;
        drop(KsefLimiters::on_disk(&folder).unwrap());
        assert_eq!(counters(&folder).len(), left);
    }
}

pub async fn a_folder_that_was_deleted_is_made_again() {
    let folder = tempdir().unwrap();
    let running = hourly(&folder, 3);
    fs::remove_dir_all(&folder).unwrap();
    drop(running.acquire().await);
    assert_eq!(free_slots(&hourly(&folder, 3)).await, 2);
}

pub async fn waiting_for_the_lock_does_not_stall_the_thread() {
    let folder = tempdir().unwrap();
    let ksef = KsefLimiters::on_disk(&folder).unwrap();
    let ours = limiter(&ksef, Quota::new().per_hour(9));
    let permit = ours.acquire().await;
    let lock = File::open(folder.path().join("lock")).unwrap();
    lock.lock().unwrap();

    // This thread releases the lock, so none of these may wait for it.
    drop(permit);
    ksef.context("a").group(Group::Other).block_for(secs(600));
    let mut acquire = Box::pin(ours.acquire());
    for _ in 0..10 {
        assert!(poll!(&mut acquire).is_pending());
        sleep(ms(10)).await;
    }
    drop(lock);
    drop(acquire.await);
    ksef.flush().await;
    assert!(
        refusal(&KsefLimiters::on_disk(&folder).unwrap().context("a").group(Group::Other))
            .await
            .is_some()
    );

    // A process that has been stopped keeps nobody waiting for long.
    let (lock, log) = (File::open(folder.path().join("lock")).unwrap(), Log::start());
    lock.lock().unwrap();
    pause();
    assert_eq!(refusal(&ours).await, None);
    assert!(matches!(&warnings(&log)[..], [event] if event.contains("held the lock")));
}

pub async fn a_folder_that_cannot_be_created_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(KsefLimiters::on_disk(file.path().join("below a file")).is_err());
}

pub async fn a_file_that_cannot_be_opened_is_an_error_that_names_it() {
    // Nobody can open a folder for writing, not even root.
    for name in ["lock", "draft", "0a92fab3.limits"] {
        let folder = tempdir().unwrap();
        fs::create_dir(folder.path().join(name)).unwrap();
        for _ in 0..2 {
            assert!(KsefLimiters::on_disk(&folder).unwrap_err().to_string().contains(name));
        }
    }
}

pub async fn opening_a_folder_for_each_firm_sweeps_it_once() {
    pause();
    let folder = tempdir().unwrap();
    drop(KsefLimiters::on_disk(&folder).unwrap());
    // Any sweep would remove this, and any check would stumble over that.
    fs::write(folder.path().join("expired.limits"), "").unwrap();
    fs::create_dir(folder.path().join("draft")).unwrap();
    for spelling in [folder.path().to_owned(), folder.path().join("draft/..")] {
        drop(KsefLimiters::on_disk(spelling).unwrap());
    }
    assert_eq!(counters(&folder).len(), 1);
}

pub async fn a_lock_that_is_briefly_busy_twice_lets_nobody_into_a_block() {
    pause();
    let folder = tempdir().unwrap();
    let ours = hourly(&folder, 9);
    hourly(&folder, 9).block_for(secs(600));
    for _ in 0..2 {
        let lock = File::open(folder.path().join("lock")).unwrap();
        lock.lock().unwrap();
        assert!(tokio::time::timeout(ms(2), ours.acquire()).await.is_err());
        drop(lock);
        advance(secs(60)).await;
    }
}

pub async fn a_named_limiter_is_shared_and_meets_no_other() {
    let folder = tempdir().unwrap();
    let named = |name| Limiter::on_disk(&folder, name, Quota::new().per_hour(2)).unwrap();
    for name in ["github", "GitHub", "../x", "", "anonymous", "invoiceSend\n5213456784"] {
        assert_eq!(free_slots(&named(name)).await, 2, "{name}");
        named(name).flush().await;
        assert_eq!(free_slots(&named(name)).await, 0, "{name}");
    }
    assert_eq!((free_slots(&hourly(&folder, 2)).await, counters(&folder).len()), (2, 7));
}
