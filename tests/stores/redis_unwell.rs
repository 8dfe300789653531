//! Redis when it is slow, full, misconfigured or out of reach.

use futures_util::future::join_all;
use retry_runtime::{Group, KsefLimiters, Quota};
use tokio::time::{sleep, timeout};

use crate::proxy::{Link, Proxy};
use crate::redis_only::SLOTS;
use crate::server::{Server, connect, free_port};
use crate::suite::{limiter, refusal};
use crate::support::{Log, ms, secs};

async fn through(proxy: &Proxy) -> KsefLimiters {
    KsefLimiters::redis(connect(proxy.port).await, "office")
}

pub async fn out_of_memory_gives_an_event_and_the_local_pace() {
    let (server, log) = (Server::start().await, Log::start());
    server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    let ksef = server.limiters().await;
    let paced = limiter(&ksef, Quota::new().per(10, ms(20)));
    // With slots that never end, these would take minutes.
    let calls = join_all((0..500).map(async |_| drop(paced.acquire().await)));
    timeout(secs(30), calls).await.unwrap();
    assert!(matches!(&log.events()[..], [event] if event.contains("OOM")));

    server.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
    ksef.flush().await;
    assert!(matches!(&log.events()[..], [event] if event.contains("is back")));
}

pub async fn ends_are_delivered_when_the_link_is_back() {
    let server = Server::start().await;
    let (proxy, quota) = (Proxy::start(server.port, ms(0)).await, || Quota::new().per_second(8));
    let ksef = through(&proxy).await;
    let ours = limiter(&ksef, quota());
    let permits = join_all((0..8).map(|_| ours.acquire())).await;
    proxy.set(Link::Down);
    drop(permits);
    ksef.context("a").group(Group::Other).block_for(secs(600));
    sleep(secs(1)).await;
    proxy.set(Link::Up);

    let theirs = server.limiters().await;
    assert_eq!(refusal(&limiter(&theirs, quota())).await, None);
    ksef.flush().await;
    assert!(refusal(&theirs.context("a").group(Group::Other)).await.unwrap() <= secs(600));
}

pub async fn slots_are_asked_for_side_by_side() {
    let server = Server::start().await;
    let proxy = Proxy::start(server.port, ms(50)).await;
    let paced = limiter(&through(&proxy).await, Quota::new().per_second(60));
    let asked_before_each =
        join_all((0..60).map(async |_| (paced.acquire().await, proxy.scripts()))).await;
    assert!(asked_before_each.iter().all(|&(_, asked)| asked >= 60));
}

pub async fn a_key_of_the_wrong_type_affects_only_its_counter() {
    let (server, log) = (Server::start().await, Log::start());
    server.run::<()>(&["SET", SLOTS, "another program's"]).await;
    let (ours, theirs) = (server.limiters().await, server.limiters().await);
    theirs.context("a").group(Group::Other).block_for(secs(600));
    theirs.flush().await;
    for _ in 0..3 {
        assert_eq!(refusal(&limiter(&ours, Quota::new().per_hour(9))).await, None);
        assert!(refusal(&ours.context("a").group(Group::Other)).await.is_some());
    }
    assert_eq!(log.events().iter().filter(|event| event.contains("WRONGTYPE")).count(), 1);
}

pub async fn a_block_that_arrives_late_is_over() {
    // A process that has asked nothing yet does not know the server's clock.
    for has_asked in [true, false] {
        let server = Server::start().await;
        let proxy = Proxy::start(server.port, ms(0)).await;
        let ksef = through(&proxy).await;
        if has_asked {
            drop(limiter(&ksef, Quota::new()).acquire().await);
        }
        proxy.set(Link::Stalled);
        ksef.context("a").group(Group::Other).block_for(ms(1000));
        sleep(ms(1500)).await;
        proxy.set(Link::Up);
        ksef.flush().await;
        assert_eq!(server.run::<usize>(&["DBSIZE"]).await, 0);
    }
}

pub async fn a_permit_can_be_dropped_during_shutdown() {
    let server = Server::start().await;
    let (port, (dropped, outcome)) = (server.port, std::sync::mpsc::channel());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async {
            let ksef = KsefLimiters::redis(connect(port).await, "office");
            let permit = limiter(&ksef, Quota::new().per_hour(9)).acquire().await;
            let (started, has_started) = tokio::sync::oneshot::channel();
            tokio::task::spawn_blocking(move || {
                started.send(()).unwrap();
                std::thread::sleep(ms(200));
                drop(permit);
                dropped.send(()).unwrap();
            });
            has_started.await.unwrap();
        });
    });
    outcome.recv().expect("the drop has not panicked");
}

pub async fn a_refusal_names_its_cause() {
    let primary = free_port().to_string();
    let cases: [(&[&str], &str); 3] = [
        (&["ACL", "SETUSER", "default", "-eval"], "NOPERM"),
        (&["ACL", "SETUSER", "default", "-zrange"], "can't run this command"),
        (&["REPLICAOF", "127.0.0.1", &primary], "READONLY"),
    ];
    for (command, cause) in cases {
        let (server, log) = (Server::start().await, Log::start());
        let ksef = server.limiters().await;
        server.run::<()>(command).await;
        for _ in 0..3 {
            assert_eq!(refusal(&limiter(&ksef, Quota::new().per_hour(9))).await, None);
            sleep(ms(400)).await;
        }
        let events = log.events();
        let is_named = |event: &str| event.contains(cause) || event.contains("has no permissions");
        assert!(
            matches!(&events[..], [event] if event.contains("refuses") && is_named(event)),
            "{events:?}"
        );
    }
}

pub async fn the_documented_acl_is_enough() {
    let (server, log) = (Server::start().await, Log::start());
    let ksef = server.limiters().await;
    let line = include_str!("../../docs/redis.md")
        .lines()
        .find(|line| line.starts_with("ACL SETUSER"))
        .unwrap();
    let rules = line.split(' ').filter(|word| word.starts_with(['+', '~']));
    let command: Vec<_> =
        ["ACL", "SETUSER", "default", "resetkeys", "-@all"].into_iter().chain(rules).collect();
    server.run::<()>(&command).await;

    let hourly = limiter(&ksef, Quota::new().per_hour(9));
    drop(hourly.acquire().await);
    hourly.block_for(secs(9));
    ksef.flush().await;
    assert_eq!(log.events(), [""; 0]);
}

pub async fn an_empty_namespace_is_shared_on_a_cluster() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bus) = (folder.path().to_str().unwrap(), free_port().to_string());
    let server = Server::start_on(
        free_port(),
        &["--cluster-enabled", "yes", "--cluster-port", &bus, "--dir", path],
    )
    .await;
    server.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await;
    while !server.run::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok") {
        sleep(ms(50)).await;
    }
    let start = async || KsefLimiters::redis(connect(server.port).await, "");
    let (ours, theirs) = (start().await, start().await);
    assert_eq!(refusal(&theirs.context("a").group(Group::Anonymous)).await, None);
    assert_eq!(server.run::<usize>(&["ZCARD", "ksef-retry:v1:{}:anonymous:slots"]).await, 1);
    theirs.context("a").group(Group::Anonymous).block_for(secs(600));
    theirs.flush().await;
    assert!(refusal(&ours.context("b").group(Group::Anonymous)).await.is_some());
}

pub async fn sharing_resumes_after_a_stall_while_the_traffic_lasts() {
    let (server, log) = (Server::start().await, Log::start());
    let proxy = Proxy::start(server.port, ms(25)).await;
    let paced = limiter(&through(&proxy).await, Quota::new().per_second(1000));
    proxy.set(Link::Stalled);
    let mut events = Vec::new();
    for request in 0..2000 {
        if request == 100 {
            proxy.set(Link::Up);
        }
        drop(paced.acquire().await);
        sleep(ms(15)).await;
        events.extend(log.events());
        if events.iter().any(|event| event.contains("is back")) {
            return;
        }
    }
    panic!("{events:?}");
}

pub async fn our_own_queue_is_no_outage() {
    let (server, log) = (Server::start().await, Log::start());
    let (ours, theirs) = (server.limiters().await, server.limiters().await);
    let of_each_firm = |ksef: &KsefLimiters| -> Vec<_> {
        (0..2000).map(|firm| ksef.context(firm.to_string()).group(Group::InvoiceDownload)).collect()
    };
    for limiter in of_each_firm(&theirs) {
        limiter.block_for(secs(600));
    }
    while server.run::<usize>(&["DBSIZE"]).await < 2000 {
        theirs.flush().await;
    }
    let requests = of_each_firm(&ours).into_iter().flat_map(|limiter| vec![limiter; 8]);
    let refusals =
        join_all(requests.map(|it| tokio::spawn(async move { refusal(&it).await }))).await;
    assert!(refusals.into_iter().all(|refusal| refusal.unwrap().is_some()));
    assert!(!log.events().iter().any(|event| event.contains("Redis")));
}
