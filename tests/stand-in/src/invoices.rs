//! The invoices in permanent storage: their query and their download.

use std::collections::{BTreeSet, HashMap};

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Shared;
use crate::routes::{NIP, bad_request, ksef_number};

const LONGEST_RANGE: SignedDuration = SignedDuration::from_hours(89 * 24);

pub(crate) struct Invoices {
    stored: BTreeSet<(Timestamp, String)>,
    /// All before this is complete. An invoice can still appear with a later date.
    pub(crate) mark: Timestamp,
    pub(crate) most_records: usize,
}

impl Default for Invoices {
    fn default() -> Self {
        Self { stored: BTreeSet::new(), mark: Timestamp::now(), most_records: 10_000 }
    }
}

impl Invoices {
    pub(crate) fn store(&mut self, date: Timestamp, number: Option<&str>) -> String {
        let number = number.map_or_else(|| ksef_number(self.stored.len()), str::to_owned);
        self.stored.insert((date, number.clone()));
        number
    }
}

/// The range asked for, with its end not yet held to the mark.
fn range_of(filter: &Value) -> Option<(Timestamp, Timestamp)> {
    let range = &filter["dateRange"];
    let from = range["from"].as_str()?.parse().ok()?;
    let to = range["to"].as_str().map_or(Ok(Timestamp::now()), str::parse).ok()?;
    let is_valid = filter["subjectType"].is_string() && range["dateType"] == "PermanentStorage";
    (is_valid && from <= to && to.duration_since(from) <= LONGEST_RANGE).then_some((from, to))
}

pub(crate) async fn metadata(
    State(state): State<Shared>,
    Query(query): Query<HashMap<String, String>>,
    Json(filter): Json<Value>,
) -> Response {
    let number =
        |name: &str, default| query.get(name).map_or(Some(default), |it| it.parse::<usize>().ok());
    let (Some(page), Some(size @ 10..=250), Some((from, to))) =
        (number("pageOffset", 0), number("pageSize", 10), range_of(&filter))
    else {
        return bad_request(21405, "Błąd walidacji danych wejściowych.").await;
    };
    let mark = state.lock().invoices.mark.min(to);
    let is_restricted = filter["dateRange"]["restrictToPermanentStorageHwmDate"] == true;
    if is_restricted && from > mark {
        return bad_request(21183, "Zakres filtrowania wykracza poza dostępny zakres danych.")
            .await;
    }
    let (Invoices { stored, most_records, .. }, to) =
        (&state.lock().invoices, if is_restricted { mark } else { to });
    let found: Vec<_> = stored.iter().filter(|(date, _)| (from..=to).contains(date)).collect();
    let end = ((page + 1) * size).min(*most_records);
    let invoices = found.iter().take(end).skip(page * size).map(|(date, number)| {
        json!({"ksefNumber": number, "permanentStorageDate": written(*date), "seller": {"nip": NIP}})
    });
    Json(json!({
        "hasMore": end < found.len(),
        "isTruncated": end < found.len() && end == *most_records,
        "permanentStorageHwmDate": written(mark),
        "invoices": invoices.collect::<Value>(),
    }))
    .into_response()
}

/// As KSeF writes a time.
pub(crate) fn written(time: Timestamp) -> String {
    time.to_string().replace('Z', "+00:00")
}

pub(crate) async fn download(Path(number): Path<String>) -> Response {
    if !number.starts_with(NIP) {
        return bad_request(21164, "Faktura o podanym identyfikatorze nie istnieje.").await;
    }
    let invoice = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Faktura><Fa><P_2>{number}</P_2></Fa></Faktura>"
    );
    ([("content-type", "application/xml")], invoice).into_response()
}
