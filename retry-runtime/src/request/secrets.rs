//! Keeps what a request carried out of the errors and events about it.

use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::error::KsefApiError;

/// A shorter one would match ordinary words.
const SHORTEST: usize = 8;

/// The credentials of one request. Some servers quote the one that they reject.
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn of(headers: &HeaderMap, token: Option<&HeaderValue>) -> Self {
        let values = headers.get(AUTHORIZATION).into_iter().chain(token);
        let secrets =
            values.filter_map(|value| value.to_str().ok()?.split_whitespace().next_back());
        Self(secrets.filter(|secret| secret.len() >= SHORTEST).map(str::to_owned).collect())
    }

    pub(super) fn remove_from(&self, text: &mut String) {
        for secret in &self.0 {
            *text = text.replace(secret, "[token]");
        }
    }

    pub(super) fn remove_from_error(&self, error: &mut KsefApiError) {
        let facts = error.facts_mut();
        let texts = facts.details.iter_mut().chain([&mut facts.message]);
        for text in texts.chain(&mut facts.detail_code).chain(&mut facts.request_id) {
            self.remove_from(text);
        }
    }
}
