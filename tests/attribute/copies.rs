//! What a successful call copies, and what is meant to carry over.

use std::cell::Cell;
use std::io::Read;

use futures_util::{Stream, StreamExt, stream};
use retry_runtime::ksef_retry;

use crate::support::Flaky;
use crate::{Result, assert_retries};

thread_local!(static COPIES: Cell<u32> = const { Cell::new(0) });

#[derive(Default)]
struct Large(Vec<u8>);

impl Clone for Large {
    fn clone(&self) -> Self {
        COPIES.set(COPIES.get() + 1);
        Self(self.0.clone())
    }
}

impl std::ops::Deref for Large {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Large {
    fn as_slice(&self) -> &[u8] {
        &self.0
    }

    #[expect(clippy::wrong_self_convention, reason = "that is the case under test")]
    fn to_inner(self) -> Vec<u8> {
        self.0
    }
}

#[derive(Clone)]
struct Upload {
    id: u8,
    name: String,
    body: Large,
}

fn large() -> Large {
    Large(vec![1, 2])
}

#[tokio::test(start_paused = true)]
async fn a_method_that_borrows_by_convention_copies_nothing() {
    #[ksef_retry]
    async fn f(flaky: &Flaky, body: Large, optional: Option<Large>) -> Result<String> {
        flaky.call().await?;
        let sizes = serde_json::json!({"length": body.len(), "empty": body.0.is_empty()});
        let sum: u8 = body.iter().chain(body.as_slice()).chain(&body.to_vec()).sum();
        Ok(format!("{sizes} {sum} {} {}", optional.as_ref().unwrap().len(), body.contains(&1)))
    }
    assert_retries!(
        |flaky| f(flaky, large(), Some(large())),
        r#"{"empty":false,"length":2} 9 2 true"#
    );
    assert_eq!(COPIES.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_consuming_method_with_a_borrowers_name_still_gets_a_copy() {
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        body: Large,
        optional: Option<String>,
        upload: Upload,
    ) -> Result<(usize, bool)> {
        let length = body.len() + body.to_inner().len() + upload.body.to_inner().len();
        let is_named = optional.is_some_and(|name| name == "n");
        flaky.call().await.map(|()| (length, is_named))
    }
    let upload = Upload { id: 1, name: "n".into(), body: large() };
    assert_retries!(|flaky| f(flaky, large(), Some("n".into()), upload), (6, true));
}

#[tokio::test(start_paused = true)]
async fn reading_a_field_copies_only_that_field() {
    #[ksef_retry]
    async fn f(flaky: &Flaky, upload: Upload) -> Result<(u8, String, usize)> {
        let (id, name) = (upload.id, upload.name);
        flaky.call().await.map(|()| (id, name, upload.body.len()))
    }
    let upload = Upload { id: 1, name: "n".into(), body: large() };
    assert_retries!(|flaky| f(flaky, upload), (1, "n".into(), 2));
    assert_eq!(COPIES.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_single_attempt_copies_nothing_and_takes_anything() {
    #[ksef_retry(max_attempts = 1, attempt_timeout_ms = 1000)]
    async fn f(body: Large, mut reader: impl Read, pending: &mut Vec<u8>) -> Result<Vec<u8>> {
        let mut all = body.to_inner();
        reader.read_to_end(&mut all)?;
        all.extend(std::mem::take(pending));
        Ok(all)
    }
    assert_eq!(f(large(), &[3][..], &mut vec![4]).await.unwrap(), [1, 2, 3, 4]);
    assert_eq!(COPIES.get(), 0);
}

#[tokio::test(start_paused = true)]
async fn what_is_in_carry_over_goes_on_where_the_last_attempt_stopped() {
    struct Outbox(Vec<u8>);
    impl Outbox {
        #[ksef_retry(carry_over = [self, numbers, stream, reader, seen])]
        async fn f(
            &mut self,
            flaky: &Flaky,
            mut numbers: impl Iterator<Item = u8>,
            stream: &mut (impl Stream<Item = u8> + Unpin),
            reader: Option<&mut dyn Read>,
            mut seen: Vec<u8>,
        ) -> Result<Vec<u8>> {
            let mut byte = [0];
            reader.unwrap().read_exact(&mut byte)?;
            seen.extend(self.0.drain(..1).chain(numbers.next()).chain(byte));
            seen.extend(stream.next().await);
            flaky.call().await.map(|()| seen.clone())
        }
    }
    let (mut outbox, mut stream, mut reader) =
        (Outbox(vec![1, 5, 9]), stream::iter([4, 8, 12]), &[3, 7, 11][..]);
    assert_retries!(
        |flaky| outbox.f(flaky, [2, 6, 10].into_iter(), &mut stream, Some(&mut reader), Vec::new()),
        (1..=12).collect::<Vec<_>>()
    );
}

#[tokio::test(start_paused = true)]
async fn a_source_that_can_be_cloned_or_a_local_one_starts_afresh() {
    #[ksef_retry]
    async fn f(
        flaky: &Flaky,
        mut numbers: impl Iterator<Item = u8> + Clone,
        mut bytes: &[u8],
        items: &mut Vec<u8>,
    ) -> Result<Vec<u8>> {
        let mut items = items.clone();
        let mut all: Vec<_> = items.drain(..).chain(numbers.next()).collect();
        bytes.read_to_end(&mut all)?;
        flaky.call().await.map(|()| all)
    }
    let mut items = vec![1];
    assert_retries!(|flaky| f(flaky, 2.., &[3], &mut items), [1, 2, 3]);
}
