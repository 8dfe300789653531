use std::error::Error;
use std::io;

use anyhow::Context;
use retry_runtime::{
    Classify, ErrorKind, Failure, KsefApiError, RetryPolicy, ksef_retry, with_http_retry,
};

use crate::Result;
use crate::support::{Flaky, secs, status, too_many};

#[derive(Debug, thiserror::Error, Classify)]
enum AppError {
    #[error(transparent)]
    Api(#[from] KsefApiError),
    #[error("in {step}")]
    Step { step: &'static str, source: Box<KsefApiError> },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Parse(#[from] std::num::ParseIntError),
    #[error("busy")]
    #[retry(transient)]
    Busy,
    #[error("forced")]
    #[retry(transient)]
    Forced(KsefApiError),
    #[error("final")]
    #[retry(permanent)]
    Final(KsefApiError),
}

/// The number of attempts that an error gets, and the last one.
async fn attempts<E: Classify>(make: impl Fn() -> E) -> (u32, E) {
    #[ksef_retry(retry_codes = [21165])]
    async fn f<E: Classify>(count: &mut u32, make: impl Fn() -> E) -> Result<(), E> {
        *count += 1;
        Err(make())
    }
    let mut count = 0;
    let error = f(&mut count, make).await.unwrap_err();
    (count, error)
}

#[tokio::test(start_paused = true)]
async fn the_derive_defers_to_a_field_unless_overridden() {
    let cases: [(fn() -> AppError, u32); 10] = [
        (|| status(503).into(), 3),
        (|| status(400).into(), 1),
        (|| status(400).with_detail_code(21165).into(), 3),
        (|| AppError::Step { step: "x", source: status(503).into() }, 3),
        (|| io::Error::from(io::ErrorKind::ConnectionReset).into(), 3),
        (|| io::Error::from(io::ErrorKind::NotFound).into(), 1),
        (|| "x".parse::<u8>().unwrap_err().into(), 1),
        (|| AppError::Busy, 3),
        (|| AppError::Forced(status(409)), 3),
        (|| AppError::Final(status(503)), 1),
    ];
    for (make, expected) in cases {
        assert_eq!(attempts(make).await.0, expected, "{:?}", make());
    }
    let (_, forced) = attempts(|| AppError::Forced(status(409))).await;
    assert!(
        matches!(forced, AppError::Forced(inner) if inner.attempts() == 3 && !inner.maybe_processed())
    );
}

#[tokio::test(start_paused = true)]
async fn the_derive_takes_structs_and_generics() {
    #[derive(Classify)]
    struct Tuple(#[allow(dead_code)] u8, KsefApiError);
    #[derive(Classify)]
    #[retry(transient)]
    struct Unit;
    #[derive(Classify)]
    enum Empty {}
    #[derive(Debug, thiserror::Error, Classify)]
    enum Generic<E, P> {
        #[error(transparent)]
        Wrapped(E),
        #[error("payload")]
        Payload(P),
    }
    assert_eq!(attempts(|| Tuple(0, status(503))).await.0, 3);
    assert_eq!(attempts(|| Unit).await.0, 3);
    assert_eq!(attempts(|| Generic::<_, String>::Wrapped(status(503))).await.0, 3);
    assert_eq!(attempts(|| Generic::<Empty, _>::Payload("text")).await.0, 1);
    assert_eq!(attempts(|| Generic::<Unit, _>::Payload(status(503))).await.0, 3);
}

#[tokio::test(start_paused = true)]
async fn boxed_errors_and_anyhow_are_searched() {
    let wrapped = || AppError::Api(status(503));
    assert_eq!(attempts(|| Box::<dyn Error>::from(wrapped())).await.0, 3);
    assert_eq!(
        attempts(|| Box::<dyn Error + Send + Sync>::from(io::Error::other(wrapped()))).await.0,
        3
    );
    assert_eq!(attempts(|| Box::<dyn Error>::from("unknown")).await.0, 1);
    assert_eq!(attempts(|| anyhow::anyhow!("unknown")).await.0, 1);
    assert_eq!(
        attempts(|| anyhow::Error::from(io::Error::from(io::ErrorKind::TimedOut))).await.0,
        3
    );

    let (count, error) =
        attempts(|| Err::<(), _>(wrapped()).context("while syncing").unwrap_err()).await;
    let Some(AppError::Api(inner)) = error.downcast_ref() else { panic!("{error:?}") };
    assert_eq!((count, inner.attempts(), inner.maybe_processed()), (3, 3, true));
}

#[tokio::test(start_paused = true)]
async fn classify_serves_a_type_from_another_crate() {
    fn judge(error: &std::num::ParseIntError) -> Failure {
        match error.kind() {
            std::num::IntErrorKind::Empty => Failure::rate_limited().retry_after(secs(9)),
            _ => Failure::permanent(),
        }
    }
    #[ksef_retry(max_attempts = 9, classify = judge)]
    async fn f(answers: &mut Vec<&str>) -> Result<u8, std::num::ParseIntError> {
        answers.remove(0).parse()
    }
    let (start, mut answers) = (tokio::time::Instant::now(), vec!["", "x", "1"]);
    f(&mut answers).await.unwrap_err();
    assert_eq!((answers, start.elapsed()), (vec!["1"], secs(9)));
}

#[tokio::test(start_paused = true)]
async fn classify_keeps_what_the_error_inside_knows() {
    #[derive(Debug, thiserror::Error)]
    #[error("foreign")]
    struct Foreign(#[from] KsefApiError);
    #[ksef_retry(jitter_ms = 0, classify = |_| Failure::transient())]
    async fn f(flaky: &Flaky) -> Result<(), Foreign> {
        Ok(flaky.hit()?)
    }
    let script = || Flaky::with([status(404), too_many(5), status(404)]);
    let flaky = script();
    assert_eq!(f(&flaky).await.unwrap_err().0.attempts(), 3);
    assert_eq!(flaky.waits_ms(), [1000, 5000]);

    let flaky = script();
    let call =
        with_http_retry(|| flaky.call(), RetryPolicy::default()).classify(|_| Failure::transient());
    assert_eq!(call.await.unwrap_err().attempts(), 3);
    let flaky = script();
    let call = with_http_retry(|| async { anyhow::Ok(flaky.hit()?) }, RetryPolicy::default());
    let error = call.classify(|_| Failure::transient()).await.unwrap_err();
    assert_eq!(error.downcast_ref::<KsefApiError>().unwrap().attempts(), 3);
}

#[test]
fn io_errors_convert_with_their_meaning() {
    let meaning = |kind: io::ErrorKind| {
        let error = KsefApiError::from(io::Error::from(kind));
        (error.kind(), error.classify().is_not_sent(), error.maybe_processed())
    };
    assert_eq!(meaning(io::ErrorKind::ConnectionRefused), (ErrorKind::Network, true, false));
    assert_eq!(meaning(io::ErrorKind::BrokenPipe), (ErrorKind::Network, false, true));
    assert_eq!(meaning(io::ErrorKind::TimedOut), (ErrorKind::Timeout, false, true));
    assert_eq!(meaning(io::ErrorKind::PermissionDenied), (ErrorKind::Client, false, false));
    assert_eq!(KsefApiError::from(io::Error::other(status(404))).status_code(), Some(404));
}

#[tokio::test(start_paused = true)]
async fn clones_of_an_error_are_independent() {
    let original = status(503);
    assert_eq!(attempts(|| original.clone()).await.1.attempts(), 3);
    assert_eq!(attempts(|| original.clone()).await.0, 3);
    assert_eq!(original.attempts(), 1);
    assert_eq!(size_of::<KsefApiError>(), size_of::<usize>());
}

#[tokio::test(start_paused = true)]
async fn a_classify_written_by_hand_keeps_the_history_too() {
    #[derive(Debug, thiserror::Error)]
    #[error("in {0}")]
    struct ByHand<'a>(&'a str, #[source] KsefApiError);
    impl Classify for ByHand<'_> {
        fn classify(&self) -> Failure {
            Failure::transient()
        }
    }
    #[ksef_retry]
    async fn inner<'a>(flaky: &Flaky, step: &'a str) -> Result<(), ByHand<'a>> {
        flaky.hit().map_err(|error| ByHand(step, error))
    }
    #[ksef_retry(classify = |_| Failure::transient())]
    async fn outer<E: Error>(inner: impl AsyncFn() -> Result<(), E>) -> Result<(), E> {
        inner().await
    }
    let (flaky, step) = (Flaky::failing(99), String::from("step"));
    let error = outer(async || inner(&flaky, &step).await).await.unwrap_err();
    assert_eq!((flaky.attempts(), error.1.attempts()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn into_error_lets_another_crates_error_have_a_timeout() {
    #[ksef_retry(attempt_timeout_ms = 500, classify = |_| Failure::permanent(), into_error = |error| format!("{name}: {}", error.attempts()))]
    async fn hang(name: &str) -> Result<(), String> {
        std::future::pending().await
    }
    assert_eq!(hang("a").await.unwrap_err(), "a: 3");

    let policy = RetryPolicy::builder().attempt_timeout_ms(500).build().unwrap();
    let call = with_http_retry(std::future::pending::<Result<(), ErrorKind>>, policy);
    let call = call.classify(|_| Failure::permanent()).into_error(|error| error.kind());
    assert_eq!(call.await, Err(ErrorKind::Timeout));
}

#[tokio::test(start_paused = true)]
async fn an_io_error_needs_no_conversion_and_keeps_what_it_wraps() {
    #[ksef_retry(attempt_timeout_ms = 500)]
    async fn hang(flaky: &Flaky) -> io::Result<()> {
        flaky.hit()?;
        std::future::pending().await
    }
    #[ksef_retry]
    async fn outer(flaky: &Flaky) -> io::Result<()> {
        hang(flaky).await
    }
    let flaky = Flaky::failing(1);
    let error = outer(&flaky).await.unwrap_err();
    assert_eq!((error.kind(), flaky.attempts()), (io::ErrorKind::TimedOut, 3));
    assert_eq!(error.downcast::<KsefApiError>().unwrap().attempts(), 3);

    let flaky = Flaky::failing(2);
    with_http_retry(|| async { io::Result::Ok(flaky.hit()?) }, RetryPolicy::default())
        .await
        .unwrap();
}
