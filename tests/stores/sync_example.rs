//! The example `sync_invoices`, as a process that can be killed.

#[path = "../../examples/sync_invoices.rs"]
pub mod example;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Stdio;

use jiff::{SignedDuration, Timestamp};
use ksef_stand_in::{Fault, REFRESH_TOKEN, StandIn};
use rand::prelude::*;
use tokio::process::{Child, Command};
use tokio::time::sleep;

use crate::support::ms;

fn days_ago(days: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24 * days)
}

fn start(ksef: &StandIn, folder: &Path) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .env("KSEF_URL", ksef.url())
        .env("KSEF_DIR", folder)
        .env("KSEF_REFRESH_TOKEN", REFRESH_TOKEN);
    command
        .arg("sync_invoices_itself")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn succeeds(ksef: &StandIn, folder: &Path) -> bool {
    start(ksef, folder).wait().await.unwrap().success()
}

/// The numbers of the invoices in the folder, each of which must be whole.
fn saved(folder: &Path) -> BTreeSet<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let numbers: BTreeSet<_> =
        names.filter_map(|name| Some(name.strip_suffix(".xml")?.to_owned())).collect();
    for number in &numbers {
        let text = fs::read_to_string(folder.join(format!("{number}.xml"))).unwrap();
        assert!(text.contains(number) && text.ends_with("</Faktura>"), "{text}");
    }
    numbers
}

pub async fn killed_at_random_it_still_ends_with_every_invoice() {
    let (ksef, folder) = (StandIn::unlimited().await, tempfile::tempdir().unwrap());
    let (folder, mut rng) = (folder.path(), StdRng::seed_from_u64(2027));
    // Many share a date, more than a page holds, and a query is cut after two pages.
    ksef.set_most_records(500);
    ksef.store_invoice(days_ago(31), None);
    let dates = [days_ago(29), days_ago(20), days_ago(12)];
    let mut expected: BTreeSet<_> =
        (0..900).map(|at| ksef.store_invoice(dates[at / 300], None)).collect();
    ksef.set_mark(days_ago(11));
    ksef.random_faults(1, 0.01, vec![Fault::Json(503), Fault::Reset, Fault::CutOff(200)]);

    for round in (1..=10).rev() {
        let (before, asked) = (saved(folder), ksef.seen("/").len());
        let (mut run, kill_at) = (start(&ksef, folder), asked + rng.random_range(1..120));
        while ksef.seen("/").len() < kill_at && run.try_wait().unwrap().is_none() {
            sleep(ms(1)).await;
        }
        run.kill().await.unwrap();
        // What a killed run had already sent may arrive later, but only for files that it lacked.
        let downloaded = ksef.seen("/").split_off(asked).into_iter();
        assert!(
            !downloaded
                .filter_map(|it| Some(it.target.split_once("/ksef/")?.1.to_owned()))
                .any(|it| before.contains(&it))
        );

        // An invoice appears with a date that is long past, though after the mark.
        expected.insert(ksef.store_invoice(days_ago(round), None));
        ksef.set_mark(days_ago(round));
        ksef.expire_token();
    }
    assert!(succeeds(&ksef, folder).await);
    assert_eq!(saved(folder), expected);

    expected.insert(ksef.store_invoice(days_ago(1), None));
    ksef.set_mark(days_ago(0));
    let downloads = ksef.seen("/ksef/").len();
    ksef.heal();
    assert!(succeeds(&ksef, folder).await);
    assert_eq!((saved(folder), ksef.seen("/ksef/").len()), (expected, downloads + 1));
}

pub async fn an_invoice_that_cannot_be_had_fails_the_run_and_is_not_forgotten() {
    let (ksef, folder) = (StandIn::unlimited().await, tempfile::tempdir().unwrap());
    let folder = &folder.path().join("invoices");
    // The last run was longer ago than one query may span.
    fs::create_dir(folder).unwrap();
    fs::write(folder.join("mark"), format!("{}\r\n", days_ago(200))).unwrap();
    let numbers = [190, 100, 2].map(|days| ksef.store_invoice(days_ago(days), None));
    ksef.script(&numbers[0], [Fault::exception(400, 21165, "Not yet"), Fault::Json(400)]);
    assert!(!succeeds(&ksef, folder).await);
    assert_eq!(saved(folder).len(), 2);
    assert!(succeeds(&ksef, folder).await);
    assert_eq!(saved(folder), numbers.into());

    ksef.store_invoice(Timestamp::now(), Some("5213456784/../../outside"));
    ksef.set_mark(Timestamp::now());
    assert!(!succeeds(&ksef, folder).await);
    assert_eq!(
        (ksef.seen("outside").len(), fs::read_dir(folder.join("..")).unwrap().count()),
        (0, 1)
    );

    ksef.revoke_refresh_token();
    assert!(!succeeds(&ksef, folder).await);
    assert_eq!(ksef.seen("/").pop().unwrap().target, "/v2/auth/token/refresh");
}
