//! The requests, one annotated function each. Real KSeF also wants the invoice encrypted; the
//! stand-in does not, and this leaves that out.

use std::sync::RwLock;
use std::time::Duration;

use reqwest::RequestBuilder;
use retry_runtime::{
    Coalescer, ContextLimiters, Group, KsefApiError, KsefLimiters, KsefResponse, KsefStatus,
    SendKsef, ksef_retry,
};
use serde::Deserialize;
use serde_json::json;

pub struct Client {
    http: reqwest::Client,
    url: String,
    limiters: ContextLimiters,
    refresh_token: String,
    access_token: RwLock<String>,
    refreshes: Coalescer<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SentInvoice {
    pub reference_number: String,
    pub invoice_hash: String,
    pub ksef_number: Option<String>,
    pub status: KsefStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    reference_number: String,
}

impl Client {
    pub fn new(url: &str, access_token: String, refresh_token: &str) -> reqwest::Result<Self> {
        Ok(Self {
            http: reqwest::Client::builder()
                .timeout(Duration::from_secs(30))
                .redirect(reqwest::redirect::Policy::none())
                .build()?,
            url: url.to_owned(),
            limiters: KsefLimiters::new().context("5213456784"),
            refresh_token: refresh_token.to_owned(),
            access_token: RwLock::new(access_token),
            refreshes: Coalescer::new(),
        })
    }

    #[ksef_retry(limit = self.limiters.group(Group::OnlineSession))]
    pub async fn open_session(&self) -> Result<String, KsefApiError> {
        let form =
            json!({"formCode": {"systemCode": "FA (3)", "schemaVersion": "1-0E", "value": "FA"}});
        let request = || self.http.post(format!("{}/sessions/online", self.url)).json(&form);
        Ok(self.authorised(request).await?.json::<Reference>()?.reference_number)
    }

    /// A write: retried after a refusal, but not after a 5xx or a lost connection.
    #[ksef_retry(limit = self.limiters.group(Group::InvoiceSend), retry_codes = [21184])]
    pub async fn send(&self, session: &str, hash: &str) -> Result<String, KsefApiError> {
        let url = format!("{}/sessions/online/{session}/invoices", self.url);
        let request = || self.http.post(&url).json(&json!({"invoiceHash": hash}));
        Ok(self.authorised(request).await?.json::<Reference>()?.reference_number)
    }

    /// The first 1,000; a larger session needs the `x-continuation-token` header too.
    #[ksef_retry(limit = self.limiters.group(Group::SessionInvoiceList))]
    pub async fn invoices(&self, session: &str) -> Result<Vec<SentInvoice>, KsefApiError> {
        #[derive(Deserialize)]
        struct Listing {
            invoices: Vec<SentInvoice>,
        }
        let url = format!("{}/sessions/{session}/invoices?pageSize=1000", self.url);
        Ok(self.authorised(|| self.http.get(&url)).await?.json::<Listing>()?.invoices)
    }

    #[ksef_retry(limit = self.limiters.group(Group::InvoiceStatus))]
    pub async fn invoice(&self, session: &str, invoice: &str) -> Result<SentInvoice, KsefApiError> {
        let url = format!("{}/sessions/{session}/invoices/{invoice}", self.url);
        self.authorised(|| self.http.get(&url)).await?.json()
    }

    #[ksef_retry(limit = self.limiters.group(Group::OnlineSessionClose))]
    pub async fn close_session(&self, session: &str) -> Result<(), KsefApiError> {
        let url = format!("{}/sessions/online/{session}/close", self.url);
        match self.authorised(|| self.http.post(&url)).await {
            // Closed already: an earlier attempt worked, although it answered with an error.
            Err(error) if error.detail_code() == Some("21180") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Reads the token inside the attempt, since a wait can outlast it. A 401 is a refusal, so
    /// even a write may go again with a new token.
    async fn authorised(
        &self,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<KsefResponse, KsefApiError> {
        let token = self.token();
        match request().bearer_auth(&token).send_ksef().await {
            Err(error) if error.status_code() == Some(401) => {
                let fresh =
                    self.refreshes.run(token.clone(), || self.replace_token(&token)).await?;
                request().bearer_auth(fresh).send_ksef().await
            }
            result => result,
        }
    }

    #[ksef_retry(limit = self.limiters.group(Group::Anonymous))]
    async fn replace_token(&self, expired: &str) -> Result<String, KsefApiError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Refreshed {
            access_token: Token,
        }
        #[derive(Deserialize)]
        struct Token {
            token: String,
        }
        if self.token() == expired {
            let request = self.http.post(format!("{}/auth/token/refresh", self.url));
            let refreshed: Refreshed =
                request.bearer_auth(&self.refresh_token).send_ksef().await?.json()?;
            *self.access_token.write().expect("no holder panics") = refreshed.access_token.token;
        }
        Ok(self.token())
    }

    fn token(&self) -> String {
        self.access_token.read().expect("no holder panics").clone()
    }
}
