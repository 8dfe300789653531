use std::borrow::Cow;
use std::fmt::Display;

use retry_runtime::{Classify, KsefApiError, ksef_retry};

use crate::support::{Flaky, status};
use crate::{Result, assert_retries};

#[tokio::test(start_paused = true)]
async fn question_mark_return_and_bail_end_the_attempt() {
    #[ksef_retry(max_attempts = 4)]
    async fn f(count: &mut u32) -> anyhow::Result<u32> {
        *count += 1;
        match *count {
            1 => Err(status(503))?,
            2 => return Err(status(503).into()),
            3 => anyhow::bail!(status(503)),
            _ => {}
        }
        Ok(*count)
    }
    assert_eq!(f(&mut 0).await.unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn generics_and_impl_trait() {
    #[ksef_retry]
    async fn generic<T: Clone, const N: usize, E>(flaky: &Flaky, item: T) -> Result<Vec<T>, E>
    where
        E: Classify + From<KsefApiError>,
    {
        flaky.call().await?;
        Ok(vec![item; N])
    }
    #[ksef_retry]
    async fn opaque(
        flaky: &Flaky,
        name: impl Into<String> + Clone,
        tag: impl Display,
    ) -> Result<impl Display> {
        let name: String = name.into();
        flaky.call().await?;
        Ok(format!("{name}{tag}"))
    }
    #[ksef_retry]
    async fn opaque_error(flaky: &Flaky) -> Result<u8, impl Classify + std::fmt::Debug> {
        flaky.call().await.map(|()| 1)
    }
    assert_retries!(|flaky| generic::<_, 2, KsefApiError>(flaky, 'x'), ['x', 'x']);
    assert_retries!(|flaky| async { opaque(flaky, "a", 1).await.map(|it| it.to_string()) }, "a1");
    assert_retries!(|flaky| opaque_error(flaky), 1);
}

#[tokio::test(start_paused = true)]
async fn borrowed_results() {
    #[ksef_retry(carry_over = [log])]
    async fn longer<'a>(
        flaky: &Flaky,
        a: &'a str,
        b: &'a str,
        log: &mut Vec<u8>,
    ) -> Result<Cow<'a, str>> {
        serde_json::to_writer(log, &1).unwrap();
        flaky.call().await?;
        Ok(if a.len() > b.len() { a } else { b }.into())
    }
    #[ksef_retry]
    async fn first<'a>(flaky: &Flaky, items: &'a mut [u8]) -> Result<&'a u8> {
        fn head(items: &[u8]) -> &u8 {
            &items[0]
        }
        flaky.call().await?;
        Ok(head(items))
    }
    let (mut log, mut items) = (Vec::new(), [7]);
    assert_retries!(|flaky| longer(flaky, "a", "bb", &mut log), "bb");
    assert_retries!(|flaky| first(flaky, &mut items), &7);
    assert_eq!(log, b"111");
}

#[tokio::test(start_paused = true)]
async fn results_are_coerced_as_in_the_plain_function() {
    #[ksef_retry]
    async fn f(flaky: &Flaky, early: bool) -> Result<Box<dyn Display>, Box<dyn std::error::Error>> {
        flaky.call().await?;
        if early {
            return Ok(Box::new("early"));
        }
        Ok(Box::new(1))
    }
    assert_retries!(|flaky| async { f(flaky, true).await.map(|it| it.to_string()) }, "early");
}

#[tokio::test(start_paused = true)]
async fn argument_patterns() {
    struct Pair {
        text: String,
        count: usize,
    }
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        (a, mut b): (String, Vec<u8>),
        Pair { text, count }: Pair,
        &(c, d): &(u8, u8),
        (e, g): &mut (u8, String),
        _: String,
        [h, ..]: [String; 2],
    ) -> Result<String> {
        b.push(c + d);
        *e += 1;
        let (moved, borrowed) = (a + &text.repeat(count), g);
        flaky.call().await?;
        Ok(format!("{moved} {b:?} {e} {borrowed} {}", h.into_bytes()[0]))
    }
    let (pair, mut shared) = (Pair { text: "t".into(), count: 2 }, (0, "g".into()));
    assert_retries!(
        |flaky| f(
            flaky,
            ("a".into(), vec![]),
            pair,
            &(1, 2),
            &mut shared,
            String::new(),
            ["A".into(), "B".into()]
        ),
        "att [3] 3 g 65"
    );
}

#[tokio::test(start_paused = true)]
async fn functions_made_by_macro_rules() {
    macro_rules! endpoint {
        ($name:ident($($arg:ident: $ty:ty),*) -> $ret:ty, $attempts:expr, $body:block) => {
            #[ksef_retry(max_attempts = $attempts)]
            async fn $name($($arg: $ty),*) -> $ret $body
        };
    }
    macro_rules! with_own_argument {
        ($name:ident, $arg:ident) => {
            #[ksef_retry]
            async fn $name(flaky: &Flaky, $arg: String, mut suffix: String) -> Result<String> {
                suffix.push('!');
                let joined = $arg + &suffix;
                flaky.call().await?;
                Ok(joined)
            }
        };
    }
    endpoint!(get(flaky: &Flaky, id: String, log: &mut Vec<String>) -> Result<usize>, 1 + 2, {
        log.push(id);
        flaky.call().await?;
        Ok(log.len())
    });
    with_own_argument!(join, text);
    let mut log = Vec::new();
    assert_retries!(|flaky| get(flaky, "x".into(), &mut log), 3);
    assert_retries!(|flaky| join(flaky, "a".into(), "b".into()), "ab!");
}

#[tokio::test(start_paused = true)]
async fn generated_names_clash_with_none_of_the_users() {
    #[ksef_retry(deadline_ms = 60_000, cancel = std::future::pending::<()>(), classify = |error| error.clone().classify())]
    async fn f(
        call: &Flaky,
        wait: u8,
        result: u8,
        ending: u8,
        cancel: u8,
        error: u8,
        policy: u8,
    ) -> Result<u8> {
        struct Ok;
        struct ControlFlow;
        let _ = (Ok, ControlFlow);
        call.call().await.map(|()| wait + result + ending + cancel + error + policy)
    }
    assert_retries!(|flaky| f(flaky, 1, 2, 3, 4, 5, 6), 21);
}

#[tokio::test(start_paused = true)]
async fn bodies_with_items_loops_and_attributes() {
    /// Docs stay.
    #[ksef_retry]
    #[inline]
    pub(crate) async fn r#type(
        flaky: &Flaky,
        r#in: String,
        #[cfg(any())] absent: String,
    ) -> Result<usize> {
        #![allow(unused_labels)]
        use std::convert::identity;
        macro_rules! length {
            () => {
                identity(r#in).len()
            };
        }
        #[cfg(any())]
        drop(absent);
        let length = length!();
        'unused: loop {
            flaky.call().await?;
            if flaky.attempts() > 0 {
                return Ok(length);
            }
        }
    }
    assert_retries!(|flaky| r#type(flaky, "ab".into()), 2);
}

#[tokio::test(start_paused = true)]
async fn recursion() {
    #[ksef_retry]
    async fn sum(flaky: &Flaky, n: u32) -> Result<u32> {
        if n == 0 {
            return flaky.call().await.map(|()| 0);
        }
        Ok(n + Box::pin(sum(flaky, n - 1)).await?)
    }
    assert_retries!(|flaky| sum(flaky, 3), 6);
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_not_retried() {
    #[ksef_retry]
    async fn f(flaky: &Flaky) -> Result<()> {
        flaky.hit()?;
        panic!("on purpose")
    }
    let flaky = Flaky::failing(0);
    let caught =
        futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(f(&flaky))).await;
    assert!(caught.is_err());
    assert_eq!(flaky.attempts(), 1);
}

#[tokio::test(start_paused = true)]
async fn arguments_of_one_name_under_different_cfgs() {
    #[ksef_retry]
    async fn second(
        flaky: &Flaky,
        #[cfg(any())] mut id: u8,
        #[cfg(test)] id: String,
    ) -> Result<String> {
        flaky.call().await.map(|()| id)
    }
    #[ksef_retry]
    async fn first(
        flaky: &Flaky,
        #[cfg(test)] id: &str,
        #[cfg(any())] id: String,
    ) -> Result<String> {
        flaky.call().await.map(|()| id.into())
    }
    #[async_trait::async_trait]
    trait Named {
        #[ksef_retry]
        async fn name(
            &self,
            flaky: &Flaky,
            #[cfg(any())] id: u8,
            #[cfg(test)] id: String,
        ) -> Result<String> {
            flaky.call().await.map(|()| id)
        }
    }
    impl Named for () {}
    assert_retries!(|flaky| second(flaky, "a".into()), "a");
    assert_retries!(|flaky| first(flaky, "a"), "a");
    assert_retries!(|flaky| ().name(flaky, "a".into()), "a");
}
