//! What a watch shows of its health.

use std::future::pending;

use retry_runtime::{KsefApiError, PollPolicy, Watch};
use tokio::time::sleep;

use crate::support::{on_paused_clock, secs, too_many};
use crate::{age, assert_near, observe, sum};

/// Watches one good poll and then `next`, for 590 s.
fn watch_turn_bad(next: fn() -> Option<KsefApiError>) -> (String, String) {
    observe(|| {
        on_paused_clock(async {
            let mut is_first = true;
            let watch = Watch::spawn(PollPolicy::default(), move || {
                let is_first = std::mem::take(&mut is_first);
                async move {
                    match (!is_first).then(next) {
                        None => Ok(()),
                        Some(Some(error)) => Err(error),
                        Some(None) => pending().await,
                    }
                }
            });
            let _subscriber = watch.subscribe();
            sleep(secs(590) + secs(1) / 2).await;
            assert!((589.0..591.0).contains(&age()), "{}", age());
        });
    })
}

#[test]
fn the_age_of_data_grows_while_a_watch_hangs_waits_or_is_dead() {
    for next in [|| None, || Some(too_many(3600)), || panic!("a bug")] {
        watch_turn_bad(next);
    }
}

#[test]
fn a_watch_without_data_is_as_old_as_its_start_and_a_dropped_one_is_never_fresh() {
    observe(|| {
        on_paused_clock(async {
            let watch = Watch::spawn(PollPolicy::default(), pending::<Result<(), KsefApiError>>);
            let subscriber = watch.subscribe();
            sleep(secs(60) + secs(1) / 2).await;
            assert_near(age(), 60.0);
            drop(watch);
            sleep(secs(1)).await;
            assert!(subscriber.latest().value().is_none() && age().is_infinite());
        });
    });
}

#[test]
fn a_watch_whose_function_panics_is_degraded_and_says_so() {
    let (events, text) = observe(|| {
        on_paused_clock(async {
            let fetch = || -> std::future::Ready<Result<(), KsefApiError>> { panic!("a bug") };
            let watch = Watch::spawn(PollPolicy::default(), fetch);
            let mut subscriber = watch.subscribe();
            let last = subscriber.next().await.unwrap();
            assert!(last.error().unwrap().message().contains("panicked"));
            assert!(subscriber.next().await.is_none() && watch.latest().is_degraded());
        });
    });
    assert!(events.starts_with("ERROR retry_runtime: a watch has stopped"), "{events}");
    assert_near(sum(&text, "ksef_retry_degraded_transitions_total", ""), 1.0);
}
