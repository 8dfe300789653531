//! Batch sessions, and the storage to which their parts go.

use std::collections::BTreeSet;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::put;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::routes::bad_request;
use crate::{Fault, Shared};

#[derive(Default)]
pub(crate) struct Batches {
    pub(crate) storage_url: String,
    /// The status in which a closed batch ends, if not 200.
    pub(crate) rejection: Option<u16>,
    all: Vec<Batch>,
}

struct Batch {
    missing_parts: BTreeSet<usize>,
    is_closed: bool,
    times_polled: u32,
}

impl Batches {
    pub(crate) fn submitted(&self) -> usize {
        self.all.iter().filter(|batch| batch.is_closed).count()
    }

    /// A closed batch is pending for one poll.
    pub(crate) fn status(&mut self, reference: &str) -> Option<u16> {
        let (verdict, batch) = (self.rejection.unwrap_or(200), self.get(reference)?);
        batch.times_polled += u32::from(batch.is_closed);
        Some([100, 150, verdict][batch.times_polled.min(2) as usize])
    }

    fn get(&mut self, reference: &str) -> Option<&mut Batch> {
        self.all.get_mut(reference.strip_prefix("20261001-SB-")?.parse::<usize>().ok()?)
    }
}

pub(crate) async fn open(State(state): State<Shared>, Json(request): Json<Value>) -> Response {
    let Some(parts) = request["batchFile"]["fileParts"].as_array() else {
        return bad_request(21405, "Błąd walidacji danych wejściowych.").await;
    };
    let batches = &mut state.lock().batches;
    let reference = format!("20261001-SB-{:010}", batches.all.len());
    batches.all.push(Batch {
        missing_parts: (1..=parts.len()).collect(),
        is_closed: false,
        times_polled: 0,
    });
    let uploads = (1..=parts.len()).map(|part| {
        json!({
            "ordinalNumber": part,
            "method": "PUT",
            "url": format!("{}/{reference}/{part}?sig=stand-in-signature", batches.storage_url),
            "headers": {"x-ms-blob-type": "BlockBlob"},
        })
    });
    let opened =
        json!({"referenceNumber": reference, "partUploadRequests": uploads.collect::<Value>()});
    (StatusCode::CREATED, Json(opened)).into_response()
}

pub(crate) async fn close(State(state): State<Shared>, Path(reference): Path<String>) -> Response {
    let (code, description) = match state.lock().batches.get(&reference) {
        None => (21173, "Brak sesji o wskazanym numerze referencyjnym."),
        Some(batch) if batch.is_closed => {
            (21180, "Status sesji nie pozwala na wykonanie operacji.")
        }
        Some(batch) if !batch.missing_parts.is_empty() => (21205, "Pakiet nie może być pusty."),
        Some(batch) => {
            batch.is_closed = true;
            return StatusCode::NO_CONTENT.into_response();
        }
    };
    bad_request(code, description).await
}

pub(crate) fn storage(state: Shared) -> Router {
    let routes = Router::new().route("/storage/blobs/{batch}/{part}", put(upload));
    routes.layer(DefaultBodyLimit::disable()).with_state(state)
}

async fn upload(
    State(state): State<Shared>,
    Path((reference, part)): Path<(String, usize)>,
    headers: HeaderMap,
) -> Response {
    let refusal = if headers.contains_key("authorization") {
        Fault::storage(403, "AuthenticationFailed", "Server failed to authenticate the request.")
    } else if !headers.contains_key("x-ms-blob-type") {
        Fault::storage(400, "MissingRequiredHeader", "A required header was not specified.")
    } else if let Some(batch) = state.lock().batches.get(&reference) {
        batch.missing_parts.remove(&part);
        return StatusCode::CREATED.into_response();
    } else {
        Fault::storage(404, "ContainerNotFound", "The specified container does not exist.")
    };
    refusal.answer().await.expect("a valid response")
}
