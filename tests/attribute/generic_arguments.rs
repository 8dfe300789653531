//! `impl Into<T>`, `impl AsRef<T>` and `impl Display` need no `Clone`.

use std::cell::Cell;
use std::fmt::{self, Debug, Display};

use async_trait::async_trait;
use retry_runtime::ksef_retry;

use crate::support::Flaky;
use crate::{Result, assert_retries};

/// Neither `Clone` nor `Sync`.
#[derive(Debug, Default)]
struct Name(Cell<u8>);

impl From<Name> for String {
    fn from(_: Name) -> Self {
        "name".into()
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &'static str {
        "name"
    }
}

impl Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "name{}", self.0.get())
    }
}

fn send<F: Future + Send>(future: F) -> F {
    future
}

async fn takes_all(a: impl Into<String>, b: impl AsRef<str>, c: impl Display) -> String {
    tokio::task::yield_now().await;
    format!("{} {} {c}", a.into(), b.as_ref())
}

#[tokio::test(start_paused = true)]
async fn they_can_be_used_and_passed_on_and_stay_send() {
    #[ksef_retry]
    async fn used(
        flaky: &Flaky,
        a: impl Into<String> + Debug,
        b: impl AsRef<str>,
        c: impl Display,
    ) -> Result<String> {
        flaky.call().await?;
        let shown = format!("{a:?}");
        let a = serde_json::json!({"length": a.into().len()});
        Ok(format!("{shown} {a} {} {}", b.as_ref(), c.to_string().len()))
    }
    #[ksef_retry]
    async fn passed_on(
        flaky: &Flaky,
        a: impl Into<String>,
        b: impl AsRef<str>,
        c: impl Display,
    ) -> Result<String> {
        let all = takes_all(a, b, c).await;
        flaky.call().await.map(|()| all)
    }
    #[ksef_retry]
    async fn parameters<A: Into<String>, B, C>(flaky: &Flaky, a: A, b: B, c: C) -> Result<String>
    where
        B: AsRef<str> + Send,
        C: Display,
    {
        let all = takes_all(a, b, c).await;
        flaky.call().await.map(|()| all)
    }
    let name = Name::default;
    assert_retries!(
        |flaky| send(used(flaky, name(), name(), name())),
        r#""name" {"length":4} name 5"#
    );
    assert_retries!(|flaky| send(passed_on(flaky, name(), name(), name())), "name name name0");
    assert_retries!(|flaky| send(parameters(flaky, name(), name(), name())), "name name name0");
}

#[tokio::test(start_paused = true)]
async fn a_conversion_happens_once() {
    struct Counted<'a>(&'a Cell<u8>);
    impl From<Counted<'_>> for Option<u8> {
        fn from(counted: Counted<'_>) -> Self {
            counted.0.set(counted.0.get() + 1);
            Some(7)
        }
    }
    #[ksef_retry]
    async fn f(flaky: &Flaky, page: impl Into<Option<u8>>) -> Result<u8> {
        let page = page.into().unwrap();
        flaky.call().await.map(|()| page)
    }
    let conversions = Cell::new(0);
    assert_retries!(|flaky| f(flaky, Counted(&conversions)), 7);
    assert_eq!(conversions.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn in_an_option_and_under_async_trait() {
    #[async_trait]
    trait Api {
        #[ksef_retry]
        async fn f(
            &self,
            flaky: &Flaky,
            a: Option<impl Into<String> + Send>,
            b: Option<impl AsRef<str> + Send>,
        ) -> Result<String> {
            let all = takes_all(a.unwrap(), b.unwrap(), 1).await;
            flaky.call().await.map(|()| all)
        }
    }
    impl Api for () {}
    assert_retries!(
        |flaky| ().f(flaky, Some(Name::default()), Some(Name::default())),
        "name name 1"
    );
}
