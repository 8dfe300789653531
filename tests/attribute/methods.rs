use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use retry_runtime::{Limiter, Quota, RetryPolicy, ksef_retry};
use tracing::instrument;

use crate::support::Flaky;
use crate::{Result, assert_retries};

#[derive(Clone, Debug, Default)]
struct Client {
    name: String,
    calls: usize,
    retries: usize,
    policy: RetryPolicy,
}

fn client() -> Client {
    Client { name: "c".into(), ..Client::default() }
}

fn length(client: impl std::borrow::Borrow<Client>) -> usize {
    client.borrow().name.len()
}

impl Client {
    #[ksef_retry]
    async fn shared(&self, flaky: &Flaky) -> Result<&str> {
        flaky.call().await?;
        Ok(&self.name)
    }

    #[ksef_retry]
    async fn unique(&mut self, flaky: &Flaky) -> Result<usize> {
        self.calls += 1;
        flaky.call().await?;
        Ok(self.calls + length(self))
    }

    #[ksef_retry]
    async fn unique_but_reading(&mut self, flaky: &Flaky) -> Result<&str> {
        flaky.call().await?;
        Ok(self.name.as_str())
    }

    #[ksef_retry]
    async fn owned(mut self, flaky: &Flaky) -> Result<String> {
        struct Nested(usize);
        impl Nested {
            fn get(&self) -> usize {
                self.0
            }
        }
        self.calls += Nested(1).get();
        tracing::debug!(self = ?self, "{self:?}");
        let seen = format!("{self:?}").contains("calls: 1") && matches!(self.calls, 1);
        flaky.call().await?;
        let calls = self.calls;
        Ok(format!("{seen} {calls} {}", self::length(self)))
    }

    #[ksef_retry]
    async fn boxed(self: Box<Self>, flaky: &Flaky) -> Result<String> {
        let name = self.name;
        flaky.call().await?;
        Ok(name)
    }

    #[ksef_retry(start_over = true)]
    async fn counted(self: Arc<Self>, flaky: &Flaky) -> Result<usize> {
        let length = tokio::spawn(async move { self.name.len() }).await.unwrap();
        flaky.call().await?;
        Ok(length)
    }

    #[ksef_retry]
    async fn local(self: &Rc<Self>, flaky: &Flaky) -> Result<usize> {
        flaky.call().await?;
        Ok(Rc::strong_count(self))
    }

    #[ksef_retry]
    async fn pinned(mut self: Pin<&mut Self>, flaky: &Flaky) -> Result<usize> {
        self.calls += 1;
        flaky.call().await?;
        Ok(self.get_mut().calls)
    }

    #[ksef_retry(policy = self.policy, on_retry = |_, _| self.retries += 1)]
    async fn with_options(&mut self, flaky: &Flaky) -> Result<(usize, usize)> {
        self.unique(&Flaky::failing(0)).await?;
        flaky.call().await?;
        Ok((self.calls, self.retries))
    }

    #[instrument(skip(flaky), err)]
    #[ksef_retry]
    async fn instrumented_above(&mut self, flaky: &Flaky, mut text: String) -> Result<String> {
        self.calls += 1;
        text.push('!');
        flaky.call().await?;
        Ok(format!("{text}{}", self.calls))
    }

    #[ksef_retry]
    #[instrument(skip(flaky), fields(name = %self.name), ret)]
    async fn instrumented_below(self, flaky: &Flaky, text: String) -> Result<String> {
        let text = text + &self.name.into_boxed_str();
        flaky.call().await?;
        Ok(text)
    }
}

#[tokio::test(start_paused = true)]
async fn every_receiver() {
    let (mut a, mut b, mut c, counted) = (client(), client(), client(), Rc::new(client()));
    assert_retries!(|flaky| a.shared(flaky), "c");
    assert_retries!(|flaky| a.unique(flaky), 4);
    assert_retries!(|flaky| a.unique_but_reading(flaky), "c");
    assert_retries!(|flaky| client().owned(flaky), "true 1 1");
    assert_retries!(|flaky| Box::new(client()).boxed(flaky), "c");
    assert_retries!(|flaky| Arc::new(client()).counted(flaky), 1);
    assert_retries!(|flaky| counted.local(flaky), 1);
    assert_retries!(|flaky| Pin::new(&mut b).pinned(flaky), 3);
    assert_retries!(|flaky| c.with_options(flaky), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn instrument_above_or_below() {
    let mut a = client();
    assert_retries!(|flaky| a.instrumented_above(flaky, "t".into()), "t!3");
    assert_retries!(|flaky| client().instrumented_below(flaky, "t".into()), "tc");
}

#[tokio::test(start_paused = true)]
async fn native_trait_methods() {
    trait Api {
        async fn required(&mut self, flaky: &Flaky) -> Result<usize>;

        #[ksef_retry]
        async fn provided(&self, flaky: &Flaky, text: String) -> Result<Vec<String>> {
            let all = vec![text];
            flaky.call().await?;
            Ok(all)
        }
    }
    impl Api for Client {
        #[ksef_retry]
        async fn required(&mut self, flaky: &Flaky) -> Result<usize> {
            self.calls += 1;
            flaky.call().await.map(|()| self.calls)
        }
    }
    let mut client = client();
    assert_retries!(|flaky| client.required(flaky), 3);
    assert_retries!(|flaky| Api::provided(&client, flaky, "t".into()), ["t"]);
}

#[async_trait]
trait Boxed: Send + Sync {
    async fn above(&mut self, flaky: &Flaky, text: String, pair: (String, u8)) -> Result<String>;
    async fn below(&mut self, flaky: &Flaky, text: String) -> Result<String>;
    async fn name(&self, flaky: &Flaky, rest: &str) -> Result<&str>;
    async fn consume(self: Box<Self>, flaky: &Flaky) -> Result<usize>;

    fn limiter(&self) -> Limiter {
        Limiter::new(Quota::new())
    }

    #[ksef_retry(limit = self.limiter())]
    async fn provided(&self, flaky: &Flaky, mut items: Vec<u8>) -> Result<Vec<u8>> {
        items.push(1);
        flaky.call().await?;
        Ok(items)
    }
}

#[async_trait]
impl Boxed for Client {
    #[instrument(skip(flaky))]
    #[ksef_retry(policy = self.policy)]
    async fn above(
        &mut self,
        flaky: &Flaky,
        text: String,
        (mut extra, n): (String, u8),
    ) -> Result<String> {
        self.calls += 1;
        extra.push_str(&n.to_string());
        let text = text + &extra;
        flaky.call().await?;
        Ok(format!("{text}{}", self.calls + length(self)))
    }

    #[ksef_retry(on_retry = |_, _| self.retries += 1)]
    #[instrument(skip(flaky), err)]
    async fn below(&mut self, flaky: &Flaky, text: String) -> Result<String> {
        self.name = text;
        flaky.call().await?;
        Ok(format!("{}{}", self.name, self.retries))
    }

    #[ksef_retry]
    async fn name(&self, flaky: &Flaky, mut rest: &str) -> Result<&str> {
        rest = &rest[1..];
        flaky.call().await?;
        Ok(&self.name[..rest.len()])
    }

    #[ksef_retry]
    async fn consume(mut self: Box<Self>, flaky: &Flaky) -> Result<usize> {
        self.calls += 10;
        flaky.call().await?;
        Ok(self.calls)
    }
}

#[tokio::test(start_paused = true)]
async fn async_trait_methods() {
    let mut api: Box<dyn Boxed> = Box::new(client());
    assert_retries!(|flaky| api.above(flaky, "t".into(), ("x".into(), 7)), "tx74");
    assert_retries!(|flaky| api.below(flaky, "t".into()), "t2");
    assert_retries!(|flaky| api.name(flaky, "ab"), "t");
    assert_retries!(|flaky| api.provided(flaky, vec![]), [1]);
    assert_retries!(|flaky| api.consume(flaky), 13);
}

#[tokio::test(start_paused = true)]
async fn async_trait_inside_macro_rules() {
    macro_rules! api {
        ($text:ty) => {
            #[async_trait]
            trait Api {
                #[ksef_retry]
                async fn push(
                    &self,
                    flaky: &Flaky,
                    text: $text,
                    mut items: Vec<usize>,
                ) -> Result<Vec<usize>> {
                    items.push(text.len());
                    flaky.call().await?;
                    Ok(items.clone())
                }
            }
        };
    }
    api!(&str);
    impl Api for Client {}
    let client = client();
    assert_retries!(|flaky| client.push(flaky, "ab", vec![]), [2]);
}

#[tokio::test(start_paused = true)]
async fn renaming_self_changes_only_the_variable() {
    #[expect(non_local_definitions)]
    impl Client {
        #[ksef_retry]
        async fn links(&mut self, flaky: &Flaky) -> Result<String> {
            let link = serde_json::json!({"href": "/a/{self}", "shown": format!("{self:?}").starts_with("Client")});
            tracing::debug!(self = ?self, "{self:?}");
            let this = self;
            this.calls += 1;
            flaky.call().await?;
            Ok(format!("{link}{}", this.calls))
        }
    }
    let mut client = client();
    assert_retries!(|flaky| client.links(flaky), r#"{"href":"/a/{self}","shown":true}3"#);
}
