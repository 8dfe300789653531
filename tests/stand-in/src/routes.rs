//! The part of KSeF's API that the examples and tests use.

use std::collections::HashMap;

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{Fault, REFRESH_TOKEN, Shared, batch, invoices};

pub(crate) const NIP: &str = "5213456784";
const DATE: &str = "2026-10-01T10:00:00+00:00";

pub(crate) const DEFAULT_LIMITS: [(&str, [i64; 3]); 12] = [
    ("anonymous", [60, -1, -1]),
    ("batchSession", [10, 20, 60]),
    ("batchSessionClose", [20, 40, 120]),
    ("invoiceDownload", [8, 16, 64]),
    ("invoiceMetadata", [8, 16, 20]),
    ("invoiceSend", [10, 30, 180]),
    ("invoiceStatus", [30, 120, 1200]),
    ("onlineSession", [10, 30, 120]),
    ("onlineSessionClose", [20, 60, 240]),
    ("other", [10, 30, 120]),
    ("sessionInvoiceList", [10, 20, 200]),
    ("sessionMisc", [10, 120, 1200]),
];

pub(crate) fn group_of(target: &str) -> &'static str {
    let path = target.split('?').next().unwrap_or_default();
    match path.split('/').skip(2).collect::<Vec<_>>()[..] {
        ["auth", ..] => "anonymous",
        ["invoices", "ksef", _] => "invoiceDownload",
        ["invoices", "query", "metadata"] => "invoiceMetadata",
        ["sessions", "batch"] => "batchSession",
        ["sessions", "batch", _, "close"] => "batchSessionClose",
        ["sessions", "online"] => "onlineSession",
        ["sessions", "online", _, "close"] => "onlineSessionClose",
        ["sessions", "online", _, "invoices"] => "invoiceSend",
        ["sessions", _] => "sessionMisc",
        ["sessions", _, "invoices"] => "sessionInvoiceList",
        ["sessions", _, "invoices", _] => "invoiceStatus",
        ["blobs", ..] => "storage",
        _ => "other",
    }
}

#[derive(Default)]
pub(crate) struct Ksef {
    pub(crate) token_number: u32,
    pub(crate) is_refresh_token_revoked: bool,
    /// Whether each session is open.
    sessions: HashMap<String, bool>,
    received: Vec<Received>,
}

struct Received {
    session: String,
    hash: String,
    times_polled: u32,
}

impl Ksef {
    pub(crate) fn access_token(&self) -> String {
        format!("stand-in-access-token-{}", self.token_number)
    }

    pub(crate) fn times_received(&self, hash: &str) -> usize {
        self.received.iter().filter(|invoice| invoice.hash == hash).count()
    }

    pub(crate) fn open_session(&mut self) -> String {
        let reference = format!("20261001-SO-{:010X}-0000000000-00", self.sessions.len());
        self.sessions.insert(reference.clone(), true);
        reference
    }

    pub(crate) fn open_sessions(&self) -> usize {
        self.sessions.values().filter(|&&is_open| is_open).count()
    }

    /// Pending for two polls; then accepted, or a duplicate of an earlier invoice.
    fn describe(&self, number: usize) -> Value {
        let invoice = &self.received[number];
        let first =
            self.received.iter().position(|other| other.hash == invoice.hash).unwrap_or(number);
        let mut described = json!({
            "ordinalNumber": number + 1,
            "referenceNumber": invoice_reference(number),
            "invoiceHash": invoice.hash,
            "invoicingDate": DATE,
        });
        described["status"] = if invoice.times_polled < 3 {
            json!({"code": 150, "description": "Trwa przetwarzanie"})
        } else if first == number {
            described["ksefNumber"] = ksef_number(number).into();
            json!({"code": 200, "description": "Sukces"})
        } else {
            json!({"code": 440, "description": "Duplikat faktury", "extensions": {
                "originalSessionReferenceNumber": self.received[first].session,
                "originalKsefNumber": ksef_number(first),
            }})
        };
        described
    }
}

pub(crate) fn ksef_number(number: usize) -> String {
    format!("{NIP}-20261001-{number:012X}-00")
}

fn invoice_reference(number: usize) -> String {
    format!("20261001-EE-{number:010X}-0000000000-00")
}

pub(crate) fn router(state: Shared) -> Router {
    let routes = Router::new()
        .route("/rate-limits", get(rate_limits))
        .route("/invoices/query/metadata", post(invoices::metadata))
        .route("/invoices/ksef/{number}", get(invoices::download))
        .route("/sessions/online", post(open_session))
        .route("/sessions/online/{session}/invoices", post(send_invoice))
        .route("/sessions/online/{session}/close", post(close_session))
        .route("/sessions/batch", post(batch::open))
        .route("/sessions/batch/{session}/close", post(batch::close))
        .route("/sessions/{session}", get(session_status))
        .route("/sessions/{session}/invoices", get(session_invoices))
        .route("/sessions/{session}/invoices/{invoice}", get(invoice_status))
        .route("/auth/token/refresh", post(refresh_token))
        .route_layer(from_fn_with_state(state.clone(), authorise));
    Router::new().nest("/v2", routes).with_state(state)
}

async fn authorise(State(state): State<Shared>, request: Request, next: Next) -> Response {
    let is_refresh = request.uri().path().ends_with("/refresh");
    let token =
        if is_refresh { REFRESH_TOKEN.to_owned() } else { state.lock().ksef.access_token() };
    if request
        .headers()
        .get("authorization")
        .is_some_and(|header| *header == format!("Bearer {token}"))
    {
        return next.run(request).await;
    }
    let problem = json!({"title": "Unauthorized", "status": 401, "detail": "Token jest nieważny.", "timestamp": DATE});
    (StatusCode::UNAUTHORIZED, [("content-type", "application/problem+json")], problem.to_string())
        .into_response()
}

pub(crate) async fn bad_request(code: u32, description: &str) -> Response {
    Fault::exception(400, code, description).answer().await.expect("a valid response")
}

async fn refresh_token(State(state): State<Shared>) -> Response {
    if state.lock().ksef.is_refresh_token_revoked {
        return bad_request(21301, "Brak autoryzacji.").await;
    }
    let end = invoices::written(Timestamp::now() + SignedDuration::from_mins(15));
    Json(json!({"accessToken": {"token": state.lock().ksef.access_token(), "validUntil": end}}))
        .into_response()
}

async fn rate_limits(State(state): State<Shared>) -> Json<Value> {
    let state = state.lock();
    let unlimited = DEFAULT_LIMITS.map(|(group, _)| (group, [-1; 3]));
    let limited = state.windows.iter().map(|(&group, windows)| (group, windows.limits));
    let groups = unlimited.into_iter().chain(limited).map(|(group, [second, minute, hour])| {
        (group, json!({"perSecond": second, "perMinute": minute, "perHour": hour}))
    });
    Json(groups.collect())
}

async fn open_session(State(state): State<Shared>) -> Response {
    let reference = state.lock().ksef.open_session();
    (StatusCode::CREATED, Json(json!({"referenceNumber": reference, "validUntil": DATE})))
        .into_response()
}

/// The refusal for a session that is not open.
async fn unless_open(state: &Shared, session: &str) -> Option<Response> {
    let is_open = state.lock().ksef.sessions.get(session).copied();
    match is_open {
        Some(true) => None,
        Some(false) => {
            Some(bad_request(21180, "Status sesji nie pozwala na wykonanie operacji.").await)
        }
        None => Some(bad_request(21173, "Brak sesji o wskazanym numerze referencyjnym.").await),
    }
}

async fn send_invoice(
    State(state): State<Shared>,
    Path(session): Path<String>,
    Json(invoice): Json<Value>,
) -> Response {
    if let Some(refusal) = unless_open(&state, &session).await {
        return refusal;
    }
    let Some(hash) = invoice["invoiceHash"].as_str() else {
        return bad_request(21405, "Błąd walidacji danych wejściowych.").await;
    };
    let received = &mut state.lock().ksef.received;
    received.push(Received { session, hash: hash.to_owned(), times_polled: 0 });
    (StatusCode::ACCEPTED, Json(json!({"referenceNumber": invoice_reference(received.len() - 1)})))
        .into_response()
}

async fn close_session(State(state): State<Shared>, Path(session): Path<String>) -> Response {
    if let Some(refusal) = unless_open(&state, &session).await {
        return refusal;
    }
    state.lock().ksef.sessions.insert(session, false);
    StatusCode::NO_CONTENT.into_response()
}

async fn session_status(State(state): State<Shared>, Path(session): Path<String>) -> Response {
    let online =
        state.lock().ksef.sessions.get(&session).map(|&is_open| if is_open { 100 } else { 200 });
    let code = online.or_else(|| state.lock().batches.status(&session));
    match code {
        Some(code) => {
            Json(json!({"status": {"code": code, "description": "Status sesji"}})).into_response()
        }
        None => bad_request(21173, "Brak sesji o wskazanym numerze referencyjnym.").await,
    }
}

async fn session_invoices(State(state): State<Shared>, Path(session): Path<String>) -> Json<Value> {
    let ksef = &state.lock().ksef;
    let own = (0..ksef.received.len()).filter(|&number| ksef.received[number].session == session);
    Json(json!({"invoices": own.map(|number| ksef.describe(number)).collect::<Vec<_>>()}))
}

async fn invoice_status(
    State(state): State<Shared>,
    Path((_, reference)): Path<(String, String)>,
) -> Response {
    let described = {
        let ksef = &mut state.lock().ksef;
        (0..ksef.received.len()).find(|&number| invoice_reference(number) == reference).map(
            |number| {
                ksef.received[number].times_polled += 1;
                ksef.describe(number)
            },
        )
    };
    match described {
        Some(described) => Json(described).into_response(),
        None => bad_request(21405, "Błąd walidacji danych wejściowych.").await,
    }
}
