use super::*;
use crate::error::{Classify, KsefApiError};

fn status(code: u16) -> Failure {
    KsefApiError::http(code, "").classify()
}

fn call(max_attempts: u32) -> Plan {
    Plan::new(Kind::Call, "", RetryPolicy::builder().max_attempts(max_attempts).build().unwrap())
}

#[test]
fn who_retries_a_request() {
    use Retrier::{Call, Nobody, Request};
    let (once, thrice, check) = (call(1), call(3), Plan::new(Kind::Check, "", RetryPolicy::ONCE));
    let fresh = |plan| Enclosing { plan, holds_this_write: false, has_progress: false };
    let busy = |plan| Enclosing { has_progress: true, ..fresh(plan) };
    let wrote = |plan| Enclosing { holds_this_write: true, ..busy(plan) };
    let usual =
        Resend { has_copy: true, is_redeem: false, stays_in_place: false, keeps_its_key: false };
    let staying = Resend { stays_in_place: true, ..usual };
    let redeem = Resend { is_redeem: true, ..staying };
    let stream = Resend { has_copy: false, ..staying };
    let keyed = Resend { keeps_its_key: true, ..stream };
    let cases = [
        ("a key is never made anew", 429, keyed, vec![fresh(&thrice)], Request(0)),
        ("nothing is lost by starting over", 503, usual, vec![fresh(&thrice)], Call(0)),
        ("progress is kept", 503, usual, vec![busy(&thrice)], Request(0)),
        ("the innermost call decides", 503, usual, vec![fresh(&thrice), busy(&thrice)], Call(0)),
        ("one attempt is no retry", 503, usual, vec![fresh(&once), busy(&thrice)], Request(1)),
        ("a permanent failure", 404, usual, vec![busy(&thrice)], Nobody),
        ("a write", 503, usual, vec![wrote(&thrice)], Nobody),
        ("an outer call vouches", 503, usual, vec![wrote(&thrice), busy(&thrice)], Request(1)),
        ("staying in place", 503, staying, vec![fresh(&thrice)], Request(0)),
        ("a stream is made anew", 503, stream, vec![fresh(&thrice)], Call(0)),
        ("a login starts over", 503, redeem, vec![busy(&thrice)], Call(0)),
        ("the next check will do", 503, usual, vec![fresh(&check), busy(&thrice)], Nobody),
        ("a check keeps its progress", 503, usual, vec![busy(&check), busy(&thrice)], Request(1)),
    ];
    for (case, code, resend, attempts, expected) in cases {
        assert_eq!(retrier(&status(code), resend, attempts.into_iter()), expected, "{case}");
    }
}

#[test]
fn what_counts_as_progress() {
    let none = Counts::default();
    let cases = [
        (none, false),
        (Counts { running: 1, ..none }, false),
        (Counts { running: 2, ..none }, true),
        (Counts { worked: 1, ..none }, true),
        (Counts { waiting: 1, ..none }, true),
        (Counts::in_doubt(true), true),
        (Counts::in_doubt(false), false),
    ];
    for (at, (counts, expected)) in cases.into_iter().enumerate() {
        assert_eq!(counts.show_progress(1), expected, "case {at}");
    }
}

#[test]
fn idempotent_says_what_is_a_write() {
    let (refused, read, write) =
        (Counts::default(), Counts::in_doubt(false), Counts::in_doubt(true));
    for (said, expected) in [(None, [0, 0, 1]), (Some(true), [0, 0, 0]), (Some(false), [0, 1, 1])] {
        assert_eq!([refused, read, write].map(|it| it.under(said).writes), expected, "{said:?}");
    }
}

#[test]
fn only_a_401_from_the_server_itself_rejects_the_token() {
    use Delivery::{Refused, Unknown};
    let cases = [
        (401, Refused, false, true),
        (401, Refused, true, false),
        (401, Unknown, false, false),
        (403, Refused, false, false),
    ];
    for (code, delivery, was_redirected, expected) in cases {
        assert_eq!(rejects_token(Some(code), delivery, was_redirected), expected);
    }
}

#[test]
fn a_429_blocks_one_limiter_for_as_long_as_it_asks() {
    let [backoff, asked] = [1, 60].map(Duration::from_secs);
    let cases = [
        (status(429), false, Some(backoff)),
        (status(429).retry_after(asked), false, Some(asked)),
        (status(429), true, None),
        (status(503).retry_after(asked), false, None),
    ];
    for (failure, has_blocked, expected) in cases {
        assert_eq!(block(&failure, backoff, has_blocked), expected, "{failure:?}");
    }
}

#[test]
fn what_ends_a_call_and_what_it_says_of_the_service() {
    use ErrorKind::{Cancelled, DeadlineExceeded, RateLimited};
    let held_back = |kind| Failure::of(kind, Delivery::HeldBack);
    let cases = [
        (held_back(RateLimited), Outcome::NoSlot, None),
        (held_back(DeadlineExceeded), Outcome::Deadline, None),
        (held_back(Cancelled), Outcome::Cancelled, None),
        (Failure { from_write: true, ..held_back(Cancelled) }, Outcome::WriteGuard, None),
        (Failure::rate_limited(), Outcome::Permanent, Some(false)),
        (Failure::of(DeadlineExceeded, Delivery::Unknown), Outcome::Deadline, Some(true)),
    ];
    for (at, (failure, outcome, is_down)) in cases.into_iter().enumerate() {
        let found = (outcome_of(&failure), shows_outage(&failure, &Counts::default()));
        assert_eq!(found, (outcome, is_down), "case {at}");
    }
}

#[test]
fn an_open_breaker_rules_out_only_a_retry_that_it_would_refuse() {
    let usual =
        Resend { has_copy: true, is_redeem: false, stays_in_place: false, keeps_its_key: false };
    let refused = Some(Outcome::CircuitOpen);
    for (attempts, open_for, expected) in [(1, 2, refused), (1, 1, None), (3, 2, None)] {
        let breaker_open_for = Some(Duration::from_secs(open_for));
        let obstacles = Obstacles { breaker_open_for, ..Obstacles::default() };
        let situation = Situation { attempts, wait: Duration::from_secs(1), bar: None, obstacles };
        let decision = after_sending(&Retrier::Call(0), usual, &call(3), &status(503), &situation);
        assert_eq!(decision, Err(expected), "{attempts} {open_for}");
    }
}

#[test]
fn only_a_shared_run_passes_a_requests_failure_on_at_once() {
    let report = Report { request: Some((Some(503), 1)), ..Report::default() };
    for (kind, is_heard) in [(Kind::SharedRun, true), (Kind::Call, false)] {
        let heard = heard_beyond(&Plan::new(kind, "", RetryPolicy::ONCE), report.clone());
        assert_eq!(heard.request.is_some(), is_heard);
    }
}
