//! A small KSeF on a free loopback port, for tests, examples and benchmarks.
//!
//! Its routes and bodies follow the Ministry of Finance's specification, but it checks no
//! signature or encryption. It shares no code with the library.

#![allow(clippy::missing_panics_doc, clippy::must_use_candidate)]

mod batch;
mod fault;
mod invoices;
mod routes;
mod server;
mod windows;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

pub use fault::Fault;
pub use windows::Windows;

/// The token that `POST /auth/token/refresh` accepts.
pub const REFRESH_TOKEN: &str = "stand-in-refresh-token";

/// A running server. Dropping it closes the port and every connection.
pub struct StandIn {
    url: String,
    state: Shared,
    servers: [AbortHandle; 2],
}

/// A request that arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The path, with the query.
    pub target: String,
    /// The fault that it met.
    pub fault: Option<Fault>,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    /// Whether it broke a limit, and got a 429 for that.
    pub over_limit: bool,
}

#[derive(Default)]
struct State {
    scripts: Vec<(String, VecDeque<Option<Fault>>)>,
    random: Option<(StdRng, f64, Vec<Fault>)>,
    seen: Vec<Seen>,
    windows: HashMap<&'static str, Windows>,
    ksef: routes::Ksef,
    invoices: invoices::Invoices,
    batches: batch::Batches,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<State>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no handler panics")
    }
}

impl StandIn {
    /// Starts a server with KSeF's default limits.
    pub async fn start() -> Self {
        let stand_in = Self::unlimited().await;
        for (group, limits) in routes::DEFAULT_LIMITS {
            stand_in.set_limits(group, limits);
        }
        stand_in
    }

    /// Starts a server with no limits.
    pub async fn unlimited() -> Self {
        let state = Shared::default();
        let start = async |router| {
            let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free loopback port");
            let origin = format!("http://{}", listener.local_addr().expect("a bound socket"));
            (origin, tokio::spawn(server::serve(listener, router, state.clone())).abort_handle())
        };
        let (api, api_server) = start(routes::router(state.clone())).await;
        let (storage, storage_server) = start(batch::storage(state.clone())).await;
        state.lock().batches.storage_url = format!("{storage}/storage/blobs");
        Self { url: format!("{api}/v2"), state, servers: [api_server, storage_server] }
    }

    /// The base URL, which ends in `/v2`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The access token that is valid now.
    pub fn access_token(&self) -> String {
        self.state.lock().ksef.access_token()
    }

    /// Makes the access token answer 401 from now on, until it is refreshed.
    pub fn expire_token(&self) {
        self.state.lock().ksef.token_number += 1;
    }

    /// Sets a group's requests per second, minute and hour; -1 is no limit.
    pub fn set_limits(&self, group: &'static str, limits: [i64; 3]) {
        self.state.lock().windows.insert(group, Windows::new(limits));
    }

    /// Makes the refresh token answer 400 with 21301 from now on.
    pub fn revoke_refresh_token(&self) {
        self.state.lock().ksef.is_refresh_token_revoked = true;
    }

    /// Stores this many invoices, a second apart from a day ago on.
    pub fn set_invoices(&self, count: u32) {
        let first = Timestamp::now() - SignedDuration::from_hours(24);
        for second in 0..count {
            self.store_invoice(first + SignedDuration::from_secs(second.into()), None);
        }
    }

    /// Stores an invoice with this date, and gives its number, which is made up unless given.
    pub fn store_invoice(&self, date: Timestamp, number: Option<&str>) -> String {
        self.state.lock().invoices.store(date, number)
    }

    /// Sets `permanentStorageHwmDate`. At first it is the time at which the server started.
    pub fn set_mark(&self, mark: Timestamp) {
        self.state.lock().invoices.mark = mark;
    }

    /// Sets after how many records a query is cut, in place of 10,000.
    pub fn set_most_records(&self, records: usize) {
        self.state.lock().invoices.most_records = records;
    }

    /// Has closed batches end in this status.
    pub fn reject_batches(&self, code: u16) {
        self.state.lock().batches.rejection = Some(code);
    }

    /// Answers the next requests whose path contains `part` with these faults, one each. `None`
    /// lets a request through.
    pub fn script(&self, part: &str, faults: impl IntoIterator<Item = impl Into<Option<Fault>>>) {
        let faults = faults.into_iter().map(Into::into).collect();
        self.state.lock().scripts.push((part.to_owned(), faults));
    }

    /// Answers this share of the requests that no script covers with one of `faults`.
    pub fn random_faults(&self, seed: u64, share: f64, faults: Vec<Fault>) {
        self.state.lock().random = Some((StdRng::seed_from_u64(seed), share, faults));
    }

    /// Ends all scripted and random faults.
    pub fn heal(&self) {
        let mut state = self.state.lock();
        state.scripts.clear();
        state.random = None;
    }

    /// The requests so far whose path contains `part`.
    pub fn seen(&self, part: &str) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.target.contains(part)).cloned().collect()
    }

    /// How many times the invoice with this hash has been taken in.
    pub fn times_received(&self, hash: &str) -> usize {
        self.state.lock().ksef.times_received(hash)
    }

    /// How many batches have been closed with all their parts, and so submitted.
    pub fn submitted_batches(&self) -> usize {
        self.state.lock().batches.submitted()
    }

    /// The base URL of the storage that takes batch parts, which has a port of its own.
    pub fn storage_url(&self) -> String {
        self.state.lock().batches.storage_url.clone()
    }

    /// How many sessions have been opened and not closed.
    pub fn open_sessions(&self) -> usize {
        self.state.lock().ksef.open_sessions()
    }

    /// Opens a session, and gives its reference number.
    #[must_use]
    pub fn open_session(&self) -> String {
        self.state.lock().ksef.open_session()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.servers.iter().for_each(AbortHandle::abort);
    }
}
