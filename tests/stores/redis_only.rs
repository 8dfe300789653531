use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::poll;
use retry_runtime::{Group, Limiter, Quota};
use tokio::time::{sleep, timeout};

use crate::server::{Server, connect};
use crate::suite::{limiter, refusal};
use crate::support::{ms, secs};

pub const SLOTS: &str = "ksef-retry:v1:{office:5213456784}:invoiceSend:slots";

pub async fn a_restart_remembers_windows_and_blocks() {
    let (server, quota) = (Server::start().await, || Quota::new().per_second(9).per_hour(2));
    let before = server.limiters().await;
    for _ in 0..2 {
        drop(limiter(&before, quota()).acquire().await);
    }
    before.context("a").group(Group::Anonymous).block_for(secs(500));
    before.context("a").group(Group::InvoiceExport).block_for(secs(900));
    before.flush().await;
    drop(before);

    let after = server.limiters().await;
    assert!((secs(3500)..secs(3601)).contains(&refusal(&limiter(&after, quota())).await.unwrap()));
    assert!(
        (secs(400)..secs(501))
            .contains(&refusal(&after.context("b").group(Group::Anonymous)).await.unwrap())
    );
    assert_eq!(refusal(&limiter(&after, quota().per_hour(3))).await, None);

    // A shorter block does not replace a longer one.
    after.context("a").group(Group::InvoiceExport).block_for(secs(1));
    assert!(refusal(&after.context("a").group(Group::InvoiceExport)).await > Some(secs(800)));
}

pub async fn calls_go_on_while_redis_is_stopped_and_share_again() {
    let server = Server::start().await;
    let (port, ksef) = (server.port, server.limiters().await);
    let hourly = limiter(&ksef, Quota::new().per_hour(3));
    assert_eq!(refusal(&hourly).await, None);
    drop(server);
    assert_eq!([refusal(&hourly).await, refusal(&hourly).await], [None, None]);
    assert!(refusal(&hourly).await.is_some(), "the process still keeps to the limit");

    let server = Server::start_on(port, &[]).await;
    let (other, blocked) = (server.limiters().await, ksef.context("a").group(Group::InvoiceStatus));
    other.context("a").group(Group::InvoiceStatus).block_for(secs(999));
    let until_shared = async {
        while refusal(&blocked).await < Some(secs(900)) {
            sleep(ms(200)).await;
        }
    };
    timeout(secs(20), until_shared).await.unwrap();
}

pub async fn calls_go_on_while_redis_hangs() {
    let server = Server::start().await;
    let ksef = server.limiters().await;
    server.run::<()>(&["CLIENT", "PAUSE", "600000"]).await;
    let limiter = limiter(&ksef, Quota::new().per_hour(1000));
    // If each waited out the timeout, these would take minutes.
    let calls = futures_util::future::join_all((0..500).map(|_| refusal(&limiter))).await;
    assert!(calls.iter().all(Option::is_none));
    timeout(secs(20), ksef.flush()).await.unwrap();
}

pub async fn keys_are_versioned_escaped_and_expire() {
    let server = Server::start().await;
    let ksef = server.limiters().await;
    drop(limiter(&ksef, Quota::new().per_hour(1)).acquire().await);
    drop(ksef.context("a").group(Group::Anonymous).acquire().await);
    ksef.context("}:x\n{ż").route("GET", "/tokens/7").block_for(secs(100));
    ksef.flush().await;

    let expected = [
        (
            "ksef-retry:v1:{office:%7D%3Ax%0A%7B%C5%BC}:other:GET/tokens/{referenceNumber}:block",
            100,
        ),
        (SLOTS, 3660),
        ("ksef-retry:v1:{office}:anonymous:slots", 61),
    ];
    assert_eq!(server.run::<usize>(&["DBSIZE"]).await, expected.len());
    for (key, seconds) in expected {
        assert!(
            (seconds - 30..=seconds).contains(&server.run::<i64>(&["TTL", key]).await),
            "{key}"
        );
    }
}

/// Stored data must stay readable by later releases, so do not change what this writes.
pub async fn version_1_keys_are_read() {
    let server = Server::start().await;
    let ten_minutes_ago =
        (SystemTime::now() - secs(600)).duration_since(UNIX_EPOCH).unwrap().as_millis();
    server.run::<()>(&["ZADD", SLOTS, &ten_minutes_ago.to_string(), "12345"]).await;
    server.run::<()>(&["SET", "ksef-retry:v1:{office}:anonymous:block", "1", "PX", "700000"]).await;

    let ksef = server.limiters().await;
    assert!(
        (secs(2950)..=secs(3001))
            .contains(&refusal(&limiter(&ksef, Quota::new().per_hour(1))).await.unwrap())
    );
    assert!(
        (secs(650)..=secs(700))
            .contains(&refusal(&ksef.context("a").group(Group::Anonymous)).await.unwrap())
    );
}

pub async fn an_unused_slot_is_given_back() {
    let server = Server::start().await;
    let ksef = server.limiters().await;
    let hourly = limiter(&ksef, Quota::new().per_hour(1));
    let mut acquire = Box::pin(hourly.acquire());
    assert!(poll!(&mut acquire).is_pending());
    // Redis grants the slot, but the caller is dropped before it hears of that.
    while server.run::<usize>(&["ZCARD", SLOTS]).await == 0 {
        sleep(ms(5)).await;
    }
    drop(acquire);
    ksef.flush().await;
    assert_eq!(refusal(&limiter(&server.limiters().await, Quota::new().per_hour(1))).await, None);
}

pub async fn one_hiccup_does_not_let_calls_into_a_block() {
    let server = Server::start().await;
    let (ours, theirs) = (server.limiters().await, server.limiters().await);
    for context in ["closed", "busy"] {
        theirs.context(context).group(Group::Other).block_for(secs(600));
    }
    theirs.flush().await;

    server.run::<()>(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    assert!(refusal(&ours.context("closed").group(Group::Other)).await.is_some());

    let limiter = ours.context("busy").group(Group::Other);
    let (refused, ()) =
        tokio::join!(biased; refusal(&limiter), async { std::thread::sleep(ms(400)) });
    assert!(refused.is_some());
}

pub async fn a_slot_given_back_elsewhere_is_noticed() {
    let server = Server::start().await;
    server.run::<()>(&["ZADD", SLOTS, "inf", "12345"]).await;
    let hourly = limiter(&server.limiters().await, Quota::new().per_hour(1));
    let give_back = async {
        sleep(ms(200)).await;
        server.run::<()>(&["DEL", SLOTS]).await;
    };
    assert!(tokio::join!(give_back, timeout(secs(30), hourly.acquire())).1.is_ok());
}

pub async fn a_named_limiter_is_shared_under_a_key_of_its_own() {
    let server = Server::start().await;
    let named =
        async || Limiter::redis(connect(server.port).await, "git}hub:1", Quota::new().per_hour(1));
    let ours = named().await;
    assert_eq!(refusal(&ours).await, None);
    ours.flush().await;
    assert!(refusal(&named().await).await.is_some());
    assert_eq!(
        server.run::<Vec<String>>(&["KEYS", "*"]).await,
        ["ksef-retry:v1:{git%7Dhub%3A1}:custom:slots"]
    );
}
