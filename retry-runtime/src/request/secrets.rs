//! Keeps what a request carried out of the errors and events about it. Some servers quote the
//! credential that they reject.
//!
//! A credential is removed from the error. What only may be one stays, but does not print.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::token::Bearer;
use super::transport::Transport;
use crate::error::KsefApiError;
use crate::text::{Masker, SHORTEST_SECRET, looks_like_secret, names_secret};

/// A password is known to be secret, so it is worth a few false matches.
const SHORTEST_PASSWORD: usize = 4;

#[derive(Default)]
pub(crate) struct Secrets {
    credentials: Masker,
    /// The values of other headers.
    suspects: Masker,
    /// Values in the query that look like keys, but may be mere ids.
    in_query: Vec<String>,
    /// The client or a later layer may add headers that cannot be read from here.
    pub(crate) has_unknown: bool,
}

impl Secrets {
    #[cold]
    pub(super) fn of(transport: &impl Transport, token: Option<&Bearer>) -> Self {
        let (mut secrets, head) = (Self::default(), transport.head());
        transport.add_secrets(&mut secrets);
        let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value));
        for (name, value) in headers.chain(token.map(|it| ("authorization", &it.header))) {
            let name = if value.is_sensitive() { "authorization" } else { name };
            secrets.add_header(name, &String::from_utf8_lossy(value.as_bytes()));
        }
        secrets.add_query(head.address.query);
        secrets
    }

    pub(crate) fn add_header(&mut self, name: &str, value: &str) {
        if is_harmless(name) {
            return;
        }
        let masker = if is_credential(name) { &mut self.credentials } else { &mut self.suspects };
        let parts = value.split([' ', ';', ',', '=', '"']);
        let pieces = parts.chain(value.split(';').map(str::trim));
        masker.add(pieces.chain([value]).filter(|piece| piece.len() >= SHORTEST_SECRET));

        let basic = value.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"));
        if let Some(login) = basic.and_then(|(_, it)| BASE64_STANDARD.decode(it.trim()).ok())
            && let Some((user, password)) = String::from_utf8_lossy(&login).split_once(':')
        {
            // Some APIs take their key as the user, with no password or a dummy.
            let secret = if password.len() < SHORTEST_PASSWORD { user } else { password };
            masker.add(Some(secret).filter(|secret| secret.len() >= SHORTEST_PASSWORD));
        }
    }

    fn add_query(&mut self, query: &str) {
        for pair in query.split('&') {
            let as_sent = pair.split_once('=').map_or("", |(_, value)| value);
            for (name, value) in form_urlencoded::parse(pair.as_bytes()) {
                let forms = [as_sent.to_owned(), value.to_string()];
                if (names_secret(&name) || name == "appid") && value.len() >= SHORTEST_SECRET {
                    self.credentials.add(forms);
                } else if looks_like_secret(&value) {
                    self.in_query.extend(forms);
                }
            }
        }
    }

    /// For text that is likely to quote a credential, all that may be one is suspect.
    fn suspect_more(&mut self) {
        self.suspects.add(self.in_query.drain(..));
        self.suspects.guesses = self.has_unknown;
    }

    /// A function that makes a server's warning fit to print.
    pub(super) fn for_warnings(mut self) -> impl Fn(&str) -> String {
        self.suspect_more();
        move |text| self.suspects.text(&self.credentials.id(text))
    }

    pub(super) fn remove_from(mut self, error: &mut KsefApiError) {
        let facts = error.facts_mut();
        if matches!(facts.status, Some(401 | 403 | 407)) {
            self.suspect_more();
        }
        let ids = facts.detail_code.iter_mut().chain(&mut facts.request_id);
        for text in facts.details.iter_mut().chain([&mut facts.message]).chain(ids) {
            *text = self.credentials.id(text);
        }
        facts.unprinted.extend(self.suspects);
    }
}

fn is_credential(name: &str) -> bool {
    name == "cookie"
        || name.contains("auth")
        || (names_secret(name) && !name.ends_with("idempotency-key"))
}

/// Any header may hold a credential, except those that describe the content or trace the request.
fn is_harmless(name: &str) -> bool {
    const STARTS: [&str; 7] =
        ["accept", "content-", "if-", "trace", "cache-control", "range", "x-ms-blob-"];
    const ENDS: [&str; 7] =
        ["request-id", "correlation-id", "version", "format", "date", "agent", "host"];
    STARTS.iter().any(|start| name.starts_with(start)) || ENDS.iter().any(|end| name.ends_with(end))
}
