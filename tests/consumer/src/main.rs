//! A user's crate: it renames the dependency, has nothing called `tokio` or `retry_runtime` in
//! scope, and forbids every lint that generated code could trip. `.ci/consumer` builds and runs it.

#![forbid(warnings, unused, unsafe_code, missing_docs, clippy::all, clippy::pedantic)]

use retry::{Classify, Failure, KsefApiError, Limiter, Quota, RetryPolicy, ksef_retry};

#[derive(Debug, Classify)]
#[retry(crate = retry)]
enum AppError {
    Api(KsefApiError),
    #[retry(transient)]
    Busy,
}

impl From<KsefApiError> for AppError {
    fn from(error: KsefApiError) -> Self {
        Self::Api(error)
    }
}

struct Client {
    answers: Vec<u16>,
    retries: u32,
    policy: RetryPolicy,
    limiter: Limiter,
}

impl Client {
    async fn request(&mut self) -> Result<(), AppError> {
        runtime::task::yield_now().await;
        match self.answers.remove(0) {
            0 => Err(AppError::Busy),
            200 => Ok(()),
            status => Err(KsefApiError::http(status, "scripted").into()),
        }
    }

    #[ksef_retry(crate = retry, max_attempts = 5, base_delay_ms = 1, idempotent = true)]
    async fn plain(
        &mut self,
        mut name: String,
        (tag, _): (String, u8),
    ) -> Result<String, AppError> {
        const SUFFIX: char = '!';
        name.push(SUFFIX);
        self.request().await?;
        Ok(name + &tag)
    }

    #[ksef_retry(crate = retry, carry_over = [self])]
    async fn borrowing(
        &mut self,
        body: Vec<u8>,
        pair: (String, u8),
        name: impl Into<String>,
        tag: impl std::fmt::Display,
    ) -> Result<String, AppError> {
        runtime::task::yield_now().await;
        let (size, text) = (body.iter().chain(body.as_slice()).count() + body.len(), pair.0);
        self.answers.drain(..).for_each(drop);
        Ok(format!("{size}{text}{}{}", name.into(), std::convert::identity(tag)))
    }

    #[ksef_retry(
        crate = retry,
        policy = self.policy,
        limit = self.limiter,
        cancel = std::future::pending::<()>(),
        retry_codes = [21165],
        classify = |_| Failure::transient(),
        on_retry = |_, _| self.retries += 1
    )]
    async fn controlled(&mut self) -> Result<(), AppError> {
        self.request().await
    }
}

#[deny(clippy::implicit_return)]
#[ksef_retry(crate = retry)]
async fn explicit(client: &mut Client) -> Result<(), AppError> {
    client.answers.push(200);
    return client.request().await;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut client = Client {
        answers: vec![503, 0, 429, 200, 404, 200],
        retries: 0,
        policy: RetryPolicy::builder().base_delay_ms(1).build()?,
        limiter: Limiter::new(Quota::new().per_second(10)),
    };
    runtime::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        assert_eq!(client.plain("a".into(), ("b".into(), 0)).await.unwrap(), "a!b");
        client.controlled().await.unwrap();
        explicit(&mut client).await.unwrap();
        assert_eq!(client.borrowing(vec![1], ("a".into(), 0), "b", 'c').await.unwrap(), "3abc");
    });
    assert_eq!((client.answers.len(), client.retries), (0, 1));
    Ok(())
}
