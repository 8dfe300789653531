use std::cell::RefCell;
use std::fmt::{self, Write};

use retry_runtime::ksef_retry;
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::support::Flaky;
use crate::{Result, assert_retries};

#[derive(Debug, PartialEq, Serialize)]
struct NeverCloned {
    id: u8,
    parts: Vec<u8>,
}

impl Clone for NeverCloned {
    fn clone(&self) -> Self {
        panic!("an argument that is only borrowed was cloned")
    }
}

impl fmt::Display for NeverCloned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.id)
    }
}

fn never_cloned() -> NeverCloned {
    NeverCloned { id: 1, parts: vec![2] }
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_is_only_borrowed_is_never_cloned() {
    async fn look(_: &NeverCloned) {
        tokio::task::yield_now().await;
    }
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        arg: NeverCloned,
        other: NeverCloned,
        _unused: NeverCloned,
    ) -> Result<String> {
        look(&arg).await;
        tokio::join!(look(&arg), look(&other));
        tokio::select! { () = look(&arg) => {} }
        tracing::info!(?arg, shown = %arg, id = arg.id, "{} {arg}", arg);
        assert_eq!(arg, other, "{other}");
        let mut text =
            format!("{arg} {:?} {named} {}", &arg.parts, json!({"arg": arg}), named = arg.id);
        write!(text, " {}", arg == other).unwrap();
        flaky.call().await?;
        let other = &other;
        let shadowing = |arg: String| arg;
        look(other).await;
        Ok(shadowing(text))
    }
    #[tracing::instrument(skip(flaky))]
    #[ksef_retry]
    async fn instrumented(flaky: &Flaky, arg: NeverCloned) -> Result<String> {
        flaky.call().await?;
        Ok(format!("{arg}"))
    }
    assert_retries!(
        |flaky| f(flaky, never_cloned(), never_cloned(), never_cloned()),
        r#"#1 [2] 1 {"arg":{"id":1,"parts":[2]}} true"#
    );
    assert_retries!(|flaky| instrumented(flaky, never_cloned()), "#1");
}

#[tokio::test(start_paused = true)]
async fn every_attempt_sees_arguments_as_they_were_passed() {
    #[ksef_retry]
    async fn changed(
        flaky: &Flaky,
        mut items: Vec<u8>,
        mut count: u8,
        mut text: &str,
    ) -> Result<String> {
        items.push(count);
        count += 1;
        text = &text[1..];
        flaky.call().await?;
        Ok(format!("{items:?} {count} {text}"))
    }
    #[ksef_retry(start_over = true)]
    async fn moved(
        flaky: &Flaky,
        a: String,
        b: String,
        c: Option<String>,
        d: Vec<String>,
        e: String,
    ) -> Result<String> {
        let mut all = vec![a];
        all.push(tokio::spawn(async move { format!("{b}!") }).await.unwrap());
        if let Some(c) = c {
            all.push(c);
        }
        for part in d {
            all.push(part);
        }
        tokio::select! { e = std::future::ready(e) => all.push(e) }
        flaky.call().await?;
        Ok(all.concat())
    }
    assert_retries!(|flaky| changed(flaky, vec![], 1, "abcd"), "[1] 2 bcd");
    assert_retries!(
        |flaky| moved(
            flaky,
            "a".into(),
            "b".into(),
            Some("c".into()),
            vec!["d".into()],
            "e".into()
        ),
        "ab!cde"
    );
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_is_not_clone_is_lent() {
    trait Named {
        fn name(&self) -> &'static str;
    }
    #[derive(Debug, PartialEq)]
    enum Mode {
        Fast(u8),
        Slow,
    }
    impl Named for Mode {
        fn name(&self) -> &'static str {
            "mode"
        }
    }
    fn name_of<T: Named>(it: &T) -> &'static str {
        it.name()
    }
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        dotted: Mode,
        matched: Mode,
        make: impl Fn() -> u8,
        boxed: Box<dyn Named>,
    ) -> Result<String> {
        flaky.call().await?;
        let speed = match matched {
            Mode::Fast(_) => make(),
            Mode::Slow => 0,
        };
        let names = [dotted.name(), name_of(&dotted), boxed.name(), (&*boxed as &dyn Named).name()];
        Ok(format!("{dotted:?} {} {speed} {}", dotted == Mode::Slow, names.concat().len()))
    }
    let not_clone = Mode::Fast(5);
    let make = move || u8::from(not_clone == Mode::Fast(5));
    assert_retries!(
        |flaky| f(flaky, Mode::Slow, Mode::Fast(1), make, Box::new(Mode::Slow)),
        "Slow true 1 16"
    );
}

#[tokio::test(start_paused = true)]
async fn changes_through_a_unique_reference_stay_made() {
    type Log<'a> = &'a mut Vec<u16>;
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        direct: &mut Vec<u16>,
        aliased: Log<'_>,
        optional: Option<&mut Vec<u16>>,
    ) -> Result<()> {
        for log in [direct, aliased, optional.unwrap()] {
            log.push(1);
        }
        flaky.call().await
    }
    let [mut a, mut b, mut c] = [vec![], vec![], vec![]];
    assert_retries!(|flaky| f(flaky, &mut a, &mut b, Some(&mut c)), ());
    assert_eq!([a.len(), b.len(), c.len()], [3, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_option_and_the_body_can_share_an_argument() {
    struct Worker {
        stop: CancellationToken,
        done: u8,
    }
    impl Worker {
        #[ksef_retry(cancel = self.stop.cancelled())]
        async fn work(&mut self, flaky: &Flaky) -> Result<u8> {
            self.done += 1;
            flaky.call().await?;
            Ok(self.done)
        }
    }
    #[ksef_retry(cancel = token.cancelled())]
    async fn f(flaky: &Flaky, token: CancellationToken) -> Result<bool> {
        flaky.call().await?;
        Ok(token.is_cancelled())
    }
    let mut worker = Worker { stop: CancellationToken::new(), done: 0 };
    assert_retries!(|flaky| worker.work(flaky), 3);
    assert_retries!(|flaky| f(flaky, CancellationToken::new()), false);
}

#[tokio::test(start_paused = true)]
async fn drop_order_is_the_plain_functions() {
    struct Loud<'a>(&'static str, &'a RefCell<Vec<&'static str>>);
    impl Loud<'_> {
        fn touch(&self) -> bool {
            self.0.is_empty()
        }
    }
    impl Drop for Loud<'_> {
        fn drop(&mut self) {
            self.1.borrow_mut().push(self.0);
        }
    }
    macro_rules! order {
        ($(#[$attribute:meta])?) => {{
            $(#[$attribute])?
            async fn f(lent: Loud<'_>, _: Loud<'_>, (part, _): (Loud<'_>, Loud<'_>), _unused: Loud<'_>, borrowed: Loud<'_>) -> Result<bool> {
                let _local = Loud("local", (&borrowed as &Loud<'_>).1);
                tokio::task::yield_now().await;
                Ok(lent.touch() || part.touch() || Loud("temporary", lent.1).touch())
            }
            let log = RefCell::new(Vec::new());
            let loud = |name| Loud(name, &log);
            f(loud("lent"), loud("_"), (loud("part"), loud("rest")), loud("unused"), loud("borrowed")).await.unwrap();
            log.take()
        }};
    }
    let plain = order!();
    assert_eq!(plain.len(), 8);
    assert_eq!(order!(#[ksef_retry]), plain);
    assert_eq!(order!(#[ksef_retry(deadline_ms = 5000)]), plain);
}

#[tokio::test(start_paused = true)]
async fn an_argument_that_is_not_clone_keeps_its_own_type() {
    #[derive(PartialEq)]
    enum Mode {
        Fast(u32),
        Named(String),
    }
    async fn speed(mode: &(impl PartialEq<Mode> + Sync)) -> u32 {
        tokio::task::yield_now().await;
        u32::from(*mode == Mode::Fast(4))
    }
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        mode: Mode,
        other: Mode,
        guard: tokio::sync::MutexGuard<'_, u32>,
    ) -> Result<u32> {
        flaky.call().await?;
        let Mode::Fast(copied) = mode else { unreachable!() };
        let Mode::Named(ref name) = other else { unreachable!() };
        assert!(matches!(mode, Mode::Fast(it) if it > 3) && mode != other && name == "n");
        let selected = tokio::select! { mode = speed(&mode), if mode == Mode::Fast(4) => u32::count_ones(mode) };
        Ok(copied + selected + *guard)
    }
    let mutex = tokio::sync::Mutex::new(10);
    assert_retries!(
        |flaky| f(flaky, Mode::Fast(4), Mode::Named("n".into()), mutex.try_lock().unwrap()),
        15
    );
}

#[tokio::test(start_paused = true)]
async fn an_option_may_move_an_argument_that_the_body_uses() {
    fn limiter_for(nip: String) -> retry_runtime::Limiter {
        retry_runtime::KsefLimiters::new().context(nip).group(retry_runtime::Group::Other)
    }
    #[ksef_retry(limit = limiter_for(nip), cancel = token.cancelled_owned(), on_retry = move |_, _| assert_eq!(id, "i"))]
    async fn f(flaky: &Flaky, nip: String, token: CancellationToken, id: String) -> Result<String> {
        flaky.call().await?;
        Ok(format!("{nip}{id}{}", token.is_cancelled()))
    }
    assert_retries!(|flaky| f(flaky, "n".into(), CancellationToken::new(), "i".into()), "nifalse");
}
