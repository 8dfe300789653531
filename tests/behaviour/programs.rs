//! Random programs of reads and writes, judged by what the server applied.

use std::cell::{Cell, RefCell};

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all, try_join_all};
use ksef_stand_in::Fault;
use rand::prelude::*;
use retry_runtime::{Limiter, Quota, SendKsef, ksef_retry, with_http_retry};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::Result;
use crate::api::Api;
use crate::support::{ms, quick};

#[derive(Debug)]
enum Step {
    Page(String),
    Write(String),
    Sequence(Vec<Step>),
    Join(Vec<Step>),
    TryJoin(Vec<Step>),
    Call(Kind, Box<Step>),
    /// Drops the step after this many milliseconds, and goes on whatever became of it.
    Abandon(u64, Box<Step>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Plain,
    Once,
    Paced,
    Timed,
    Function,
}

struct Generator<'a> {
    api: &'a Api,
    rng: StdRng,
    prefix: String,
    writes: Vec<String>,
    /// Each with the least and the most times that a program may see it and succeed.
    pages: Vec<(String, usize, usize)>,
}

impl Generator<'_> {
    fn step(&mut self, depth: u32, is_abandoned: bool) -> Step {
        let several = |this: &mut Self| {
            (0..this.rng.random_range(2..4)).map(|_| this.step(depth - 1, is_abandoned)).collect()
        };
        match self.rng.random_range(0..if depth == 0 { 3 } else { 12 }) {
            0 | 1 => {
                let name = self.request();
                self.pages.push((name.clone(), (!is_abandoned).into(), 1));
                Step::Page(name)
            }
            2 => {
                let name = self.request();
                self.writes.push(name.clone());
                Step::Write(name)
            }
            3..=5 => Step::Sequence(several(self)),
            6 => Step::Join(several(self)),
            7 => Step::TryJoin(several(self)),
            8 => {
                let inner = self.step(depth - 1, true);
                Step::Abandon(self.rng.random_range(0..8), Box::new(inner))
            }
            _ => {
                let kinds = [Kind::Plain, Kind::Once, Kind::Paced, Kind::Timed, Kind::Function];
                let kind = *kinds.choose(&mut self.rng).unwrap();
                self.call(kind, depth - 1, is_abandoned)
            }
        }
    }

    fn call(&mut self, kind: Kind, depth: u32, is_abandoned: bool) -> Step {
        let first_page = self.pages.len();
        let inner = self.step(depth, is_abandoned);
        // An outer `with_http_retry` runs its body again for what an inner call gave up on.
        if kind == Kind::Function && inner.has_call() {
            self.pages[first_page..].iter_mut().for_each(|page| page.2 = usize::MAX);
        }
        Step::Call(kind, Box::new(inner))
    }

    /// Names a request, and scripts what it will meet.
    fn request(&mut self) -> String {
        let name = format!("{}-{}-", self.prefix, self.pages.len() + self.writes.len());
        let faults =
            [Fault::Json(503), Fault::Reset, Fault::CutOff(200), Fault::Hang, Fault::Json(400)];
        let count = [0, 0, 0, 1, 1, 2, 4].choose(&mut self.rng).copied().unwrap();
        let script = (0..count).map(|_| match faults.choose(&mut self.rng).cloned().unwrap() {
            _ if self.rng.random_bool(0.4) => Fault::TooManyRequests(0),
            fault if fault != Fault::Json(400) && self.rng.random() => fault.after(),
            fault => fault,
        });
        self.api.ksef.script(&name, script);
        name
    }
}

impl Step {
    fn has_call(&self) -> bool {
        match self {
            Self::Page(_) | Self::Write(_) => false,
            Self::Sequence(all) | Self::Join(all) | Self::TryJoin(all) => {
                all.iter().any(Self::has_call)
            }
            Self::Abandon(_, inner) => inner.has_call(),
            Self::Call(..) => true,
        }
    }
}

struct Run<'a> {
    api: &'a Api,
    session: &'a str,
    limiter: Limiter,
    /// State that outlives an attempt, as a cursor does.
    pages_seen: RefCell<Vec<String>>,
}

impl Run<'_> {
    fn step<'a>(&'a self, step: &'a Step) -> LocalBoxFuture<'a, Result> {
        async move {
            match step {
                Step::Page(name) => {
                    self.api.download(name).await?;
                    self.pages_seen.borrow_mut().push(name.clone());
                }
                Step::Write(name) => {
                    let url = format!(
                        "{}/sessions/online/{}/invoices?{name}",
                        self.api.ksef.url(),
                        self.session
                    );
                    self.api.http.post(url).json(&json!({"invoiceHash": name})).send_ksef().await?;
                }
                Step::Sequence(all) => {
                    for step in all {
                        self.step(step).await?;
                    }
                }
                Step::Join(all) => join_all(all.iter().map(|it| self.step(it)))
                    .await
                    .into_iter()
                    .collect::<Result>()?,
                Step::TryJoin(all) => _ = try_join_all(all.iter().map(|it| self.step(it))).await?,
                Step::Abandon(after, inner) => _ = timeout(ms(*after), self.step(inner)).await,
                Step::Call(Kind::Plain, inner) => self.plain(inner).await?,
                Step::Call(Kind::Once, inner) => self.once(inner).await?,
                Step::Call(Kind::Paced, inner) => self.paced(inner).await?,
                Step::Call(Kind::Timed, inner) => self.timed(inner).await?,
                Step::Call(Kind::Function, inner) => {
                    with_http_retry(|| self.step(inner), quick()).await?;
                }
            }
            Ok(())
        }
        .boxed_local()
    }

    #[ksef_retry(base_delay_ms = 1)]
    async fn plain(&self, step: &Step) -> Result {
        self.step(step).await
    }

    #[ksef_retry(max_attempts = 1)]
    async fn once(&self, step: &Step) -> Result {
        self.step(step).await
    }

    #[ksef_retry(base_delay_ms = 1, limit = self.limiter)]
    async fn paced(&self, step: &Step) -> Result {
        self.step(step).await
    }

    #[ksef_retry(base_delay_ms = 1, attempt_timeout_ms = 250)]
    async fn timed(&self, step: &Step) -> Result {
        self.step(step).await
    }
}

/// Gives whether the program succeeded.
async fn check(api: &Api, session: &str, seed: u64) -> bool {
    let (rng, prefix) = (StdRng::seed_from_u64(seed), format!("p{seed}"));
    let mut generator = Generator { api, rng, prefix, writes: Vec::new(), pages: Vec::new() };
    let program = generator.call(Kind::Timed, 3, false);
    let limiter = Limiter::new(Quota::new().per(2, ms(5)));
    let run = Run { api, session, limiter, pages_seen: RefCell::default() };
    let result = run.step(&program).await;

    for write in &generator.writes {
        let applied = api.ksef.times_received(write);
        assert!(applied <= 1, "{write} was applied {applied} times in {program:?}");
        let is_told =
            result.as_ref().map_or_else(retry_runtime::KsefApiError::maybe_processed, |()| true);
        assert!(applied == 0 || is_told, "{write} was applied, but {result:?} in {program:?}");
    }
    for (page, least, most) in generator.pages.iter().filter(|_| result.is_ok()) {
        let times = run.pages_seen.borrow().iter().filter(|seen| *seen == page).count();
        assert!((*least..=*most).contains(&times), "{page} was seen {times} times in {program:?}");
    }
    result.is_ok()
}

#[tokio::test]
async fn no_write_is_applied_twice_or_untold_and_no_page_is_lost_or_doubled() {
    let (programs, succeeded) =
        (std::env::var("PROGRAMS").map_or(600, |it| it.parse().unwrap()), Cell::new(0));
    for batch in (0..programs).step_by(100) {
        let api = Api::start().await;
        let open = api.request(reqwest::Method::POST, "/sessions/online").send_ksef();
        let opened: Value = open.await.unwrap().json().unwrap();
        let session = opened["referenceNumber"].as_str().unwrap();
        let results = join_all((batch..batch + 100).map(|seed| check(&api, session, seed))).await;
        succeeded.set(succeeded.get() + results.into_iter().map(u64::from).sum::<u64>());
    }
    assert!((programs / 4..programs * 9 / 10).contains(&succeeded.get()), "{succeeded:?}");
}
