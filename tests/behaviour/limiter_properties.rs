use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use ksef_stand_in::Windows;
use proptest::prelude::*;
use retry_runtime::{Limiter, Quota, RetryPolicy, with_http_retry};
use tokio::time::{Instant, sleep, timeout};

use crate::Result;
use crate::support::{ms, on_paused_clock, secs, seeded, soak};

const WINDOWS: [Duration; 2] = [ms(100), ms(1000)];

#[derive(Clone, Debug)]
enum Action {
    Call {
        holds: u64,
        gives_up: Option<u64>,
    },
    /// Joins the line, and is then not polled for this long.
    Pause(u64),
    Block(u64),
    Update([u32; 2]),
}

#[derive(Default)]
struct Record {
    limits: [u32; 2],
    blocked_until: Option<Instant>,
    /// When each admitted call ends.
    ends: Vec<Instant>,
    last_admitted: usize,
}

impl Record {
    fn has_room(&self, now: Instant) -> bool {
        let holding = |window| self.ends.iter().filter(|&&end| end + window > now).count();
        self.blocked_until <= Some(now)
            && (0..2).all(|at| holding(WINDOWS[at]) < self.limits[at] as usize)
    }
}

fn quota(limits: [u32; 2]) -> Quota {
    Quota::new().per(limits[0], WINDOWS[0]).per(limits[1], WINDOWS[1])
}

fn actions(pauses: u32) -> impl Strategy<Value = Vec<(u64, Action)>> {
    let call = (0..300_u64, proptest::option::weighted(0.3, 0..2000_u64));
    let action = prop_oneof![
        10 => call.prop_map(|(holds, gives_up)| Action::Call { holds, gives_up }),
        pauses => (0..20_000_u64).prop_map(Action::Pause),
        1 => (0..1500_u64).prop_map(Action::Block),
        1 => [1..4_u32, 1..9_u32].prop_map(Action::Update),
    ];
    prop::collection::vec((1..80_u64, action), 1..50)
}

async fn play(limits: [u32; 2], actions: Vec<(u64, Action)>) {
    // The others pass a waiter that is a second late.
    let has_pauses = actions.iter().any(|(_, action)| matches!(action, Action::Pause(_)));
    let longest_stall = if has_pauses { ms(1001) } else { ms(1) };
    let (limiter, record) =
        (&Limiter::new(quota(limits)), &RefCell::new(Record { limits, ..Record::default() }));
    let (waiting, mut at) = (&std::cell::Cell::new(0), 0);
    let players = actions.into_iter().enumerate().map(|(number, (gap, action))| {
        at += gap;
        async move {
            sleep(ms(at)).await;
            match action {
                Action::Block(length) => {
                    let until = Some(Instant::now() + ms(length));
                    record.replace_with(|old| Record {
                        blocked_until: old.blocked_until.max(until),
                        ..std::mem::take(old)
                    });
                    limiter.block_for(ms(length));
                }
                Action::Update(limits) => {
                    record.borrow_mut().limits = limits;
                    limiter.update(quota(limits));
                }
                Action::Pause(length) => {
                    let mut acquire = std::pin::pin!(limiter.acquire());
                    if futures_util::poll!(&mut acquire).is_pending() {
                        sleep(ms(length)).await;
                        drop(acquire.await);
                    }
                    assert!(
                        record.borrow().has_room(Instant::now()),
                        "pause {number} broke a window"
                    );
                    record.borrow_mut().ends.push(Instant::now());
                }
                Action::Call { holds, gives_up } => {
                    waiting.set(waiting.get() + 1);
                    let permit = timeout(gives_up.map_or(secs(9999), ms), limiter.acquire()).await;
                    waiting.set(waiting.get() - 1);
                    if permit.is_ok() {
                        let (mut record, now) = (record.borrow_mut(), Instant::now());
                        assert!(record.has_room(now), "call {number} broke a window or a block");
                        assert!(record.last_admitted <= number, "call {number} was overtaken");
                        record.last_admitted = number;
                        record.ends.push(now + ms(holds));
                    }
                    sleep(ms(holds)).await;
                }
            }
        }
    });
    let watchdog = async {
        let mut stalled: Option<(Instant, usize)> = None;
        loop {
            sleep(ms(5)).await;
            let (admitted, now) = (record.borrow().ends.len(), Instant::now());
            if waiting.get() == 0
                || !record.borrow().has_room(now)
                || stalled.is_some_and(|(_, before)| admitted > before)
            {
                stalled = None;
            } else {
                let (since, _) = *stalled.get_or_insert((now, admitted));
                assert!(now - since <= longest_stall, "a call waits although there is room");
            }
        }
    };
    tokio::select! {
        _ = join_all(players) => {}
        _ = watchdog => {}
    }
}

proptest! {
    #![proptest_config(seeded(soak(50, 300)))]

    #[test]
    fn never_exceeds_a_window_never_stalls_and_keeps_the_order(limits in [1..4_u32, 1..9_u32], actions in actions(0)) {
        on_paused_clock(play(limits, actions));
    }

    #[test]
    fn the_same_with_waiters_that_are_not_polled(limits in [1..4_u32, 1..9_u32], actions in actions(4)) {
        on_paused_clock(play(limits, actions));
    }

    #[test]
    fn the_reckoned_turn_is_never_late_and_exact_for_nested_windows(
        limits in [1..12_u32, 1..40_u32, 1..90_u32], ahead in 90..300_usize,
    ) {
        let reckoned = on_paused_clock(async {
            let limiter = Limiter::new(Quota::new().per_second(limits[0]).per_minute(limits[1]).per_hour(limits[2]));
            limiter.block_for(secs(5));
            let mut line = std::pin::pin!(join_all((0..ahead).map(|_| limiter.acquire())));
            assert!(futures_util::poll!(tokio::task::coop::unconstrained(&mut line)).is_pending());
            let hurried = RetryPolicy::builder().deadline_ms(2000).build().unwrap();
            let call = with_http_retry(std::future::pending::<Result>, hurried).limit(&limiter);
            call.await.unwrap_err().retry_after().unwrap()
        });
        let exact = Windows::least_time(limits.map(i64::from), ahead + 1) + secs(5);
        prop_assert!(reckoned <= exact);
        if limits[2] < 30 * limits[1] {
            prop_assert_eq!(reckoned, exact);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_agree() {
    let (limiter, starts) = (
        Limiter::new(Quota::new().per(10, ms(5)).per(50, ms(40))),
        Arc::new(Mutex::new(Vec::new())),
    );
    let tasks = (0..32_u64).map(|task| {
        let (limiter, starts) = (limiter.clone(), starts.clone());
        tokio::spawn(async move {
            for round in 0..40 {
                drop(
                    timeout(ms((task + round) % 3), limiter.acquire())
                        .await
                        .inspect(|_| starts.lock().unwrap().push(Instant::now())),
                );
                let _permit = limiter.acquire().await;
                starts.lock().unwrap().push(Instant::now());
                tokio::task::yield_now().await;
            }
        })
    });
    assert!(timeout(secs(60), join_all(tasks)).await.unwrap().iter().all(Result::is_ok));
    let starts = starts.lock().unwrap();
    assert!(starts.len() >= 32 * 40);
    for (limit, window) in [(10, ms(5)), (50, ms(40))] {
        assert!(starts.windows(limit + 1).all(|run| run[limit] - run[0] >= window));
    }
}
