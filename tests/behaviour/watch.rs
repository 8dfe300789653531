use std::sync::Arc;

use retry_runtime::{ErrorKind, PollPolicy, Watch};
use tokio::time::sleep;

use crate::Result;
use crate::support::{Flaky, ms, secs, status, too_many};

/// Polls every second, and gives the number of the poll.
fn watching(flaky: Flaky) -> (Watch<usize>, Arc<Flaky>) {
    let (flaky, policy) =
        (Arc::new(flaky), PollPolicy::builder().max_interval_ms(8000).build().unwrap());
    let polled = flaky.clone();
    (
        Watch::spawn(policy, move || std::future::ready(polled.hit().map(|()| polled.attempts()))),
        flaky,
    )
}

#[tokio::test(start_paused = true)]
async fn a_thousand_subscribers_cause_one_poll_an_interval() {
    let (watch, flaky) = watching(Flaky::failing(0));
    let mut subscribers: Vec<_> = (0..1000).map(|_| watch.subscribe()).collect();
    for poll in 1..=5 {
        for subscriber in &mut subscribers {
            assert_eq!(subscriber.next().await.unwrap().value(), Some(&poll));
        }
        subscribers.push(subscribers[0].clone());
        subscribers.swap_remove(0);
    }
    assert!(flaky.waits_ms().iter().all(|wait| (1000..=1100).contains(wait)));
    assert_eq!(watch.subscribe().next().await.unwrap().value(), Some(&5));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_while_paused_unsubscribed_or_dropped() {
    let (watch, flaky) = watching(Flaky::failing(0));
    let polls_in = async |time| {
        let before = flaky.attempts();
        sleep(time).await;
        flaky.attempts() - before
    };
    assert_eq!(polls_in(secs(60)).await, 0);
    let subscriber = watch.subscribe();
    assert_eq!(polls_in(ms(500)).await, 1);
    watch.pause();
    assert_eq!(polls_in(secs(60)).await, 0);
    assert_eq!(subscriber.latest().age(), Some(ms(60_500)));
    watch.resume();
    assert_eq!(polls_in(ms(500)).await, 1);
    drop(subscriber);
    assert_eq!(polls_in(secs(60)).await, 0);

    let mut subscriber = watch.subscribe();
    drop(watch);
    assert_eq!(polls_in(secs(60)).await, 0);
    assert_eq!(subscriber.next().await.unwrap().value(), Some(&2));
    assert!(subscriber.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_interval_grows_after_errors_and_comes_back_step_by_step() {
    let (watch, flaky) =
        watching(Flaky::with([status(500), status(404), status(500), status(500), too_many(100)]));
    let mut subscriber = watch.subscribe();
    for poll in 1..=10 {
        assert_eq!(subscriber.next().await.unwrap().is_degraded(), poll <= 5);
    }
    let waits: Vec<_> = flaky.waits_ms().iter().map(|wait| wait / 1000).collect();
    assert_eq!(waits, [2, 4, 8, 8, 100, 4, 2, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_poll_is_cut_off_and_the_last_good_value_stays() {
    let (policy, mut first) =
        (PollPolicy::builder().deadline_ms(5000).build().unwrap(), Some("good"));
    let watch = Watch::spawn(policy, move || {
        let value = first.take();
        async move {
            if let Some(value) = value {
                Result::<_>::Ok(value)
            } else {
                std::future::pending().await
            }
        }
    });
    let mut subscriber = watch.subscribe();
    subscriber.next().await;
    let reading = subscriber.next().await.unwrap();
    assert_eq!(
        (reading.value(), reading.error().unwrap().kind()),
        (Some(&"good"), ErrorKind::DeadlineExceeded)
    );
    assert_eq!(watch.latest().age().unwrap().as_secs(), 6);
}
