//! Keeps what a request carried out of the errors and events about it. Some servers quote the
//! credential that they reject.

use std::cmp::Reverse;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::HeaderValue;

use super::transport::Transport;
use crate::error::KsefApiError;
use crate::text::{looks_like_secret, names_secret};

const MASK: &str = "[token]";
/// A shorter value would match ordinary words.
const SHORTEST: usize = 8;
/// A password is known to be secret, so it is worth a few false matches.
const SHORTEST_PASSWORD: usize = 4;

#[derive(Default)]
pub(crate) struct Secrets {
    known: Vec<String>,
    /// Values in the query that look like keys, but may be mere ids.
    suspected: Vec<String>,
    /// The client or a later layer may add headers that cannot be read from here.
    pub(crate) has_unknown: bool,
}

impl Secrets {
    #[cold]
    pub(super) fn of(transport: &impl Transport, token: Option<&HeaderValue>) -> Self {
        let (mut secrets, head) = (Self::default(), transport.head());
        transport.add_secrets(&mut secrets);
        let headers = head.headers.iter();
        let headers = headers.map(|(name, value)| (name.as_str(), value));
        for (name, value) in headers.chain(token.map(|token| ("authorization", token))) {
            secrets.add_header(name, &String::from_utf8_lossy(value.as_bytes()));
        }
        secrets.add_query(head.address.query);
        secrets
    }

    pub(crate) fn add_header(&mut self, name: &str, value: &str) {
        if is_harmless(name) {
            return;
        }
        let parts = value.split([' ', ';', ',', '=', '"']);
        let pieces = parts.chain(value.split(';').map(str::trim));
        self.add(pieces.chain([value]).filter(|piece| piece.len() >= SHORTEST));

        let basic = value.split_once(' ').filter(|(it, _)| it.eq_ignore_ascii_case("basic"));
        if let Some(login) = basic.and_then(|(_, it)| BASE64_STANDARD.decode(it.trim()).ok())
            && let Some((user, password)) = String::from_utf8_lossy(&login).split_once(':')
        {
            // Some APIs take their key as the user, with no password or a dummy.
            let secret = if password.len() < SHORTEST_PASSWORD { user } else { password };
            self.add(Some(secret).filter(|secret| secret.len() >= SHORTEST_PASSWORD));
        }
    }

    fn add_query(&mut self, query: &str) {
        for pair in query.split('&') {
            let as_sent = pair.split_once('=').map_or("", |(_, value)| value);
            for (name, value) in form_urlencoded::parse(pair.as_bytes()) {
                let forms = [as_sent.to_owned(), value.to_string()];
                if names_secret(&name) && value.len() >= SHORTEST {
                    self.add(forms);
                } else if looks_like_secret(&value) {
                    self.suspected.extend(forms);
                }
            }
        }
    }

    fn add(&mut self, secrets: impl IntoIterator<Item: Into<String>>) {
        self.known.extend(secrets.into_iter().map(Into::into));
        // Longest first, since one secret may contain another.
        self.known.sort_by_key(|secret| Reverse(secret.len()));
    }

    /// Masks known and suspected secrets and, if there may be unknown ones, any word that looks like
    /// a secret. Use it for text that is likely to quote a credential.
    pub(super) fn remove_from(&self, text: &mut String) {
        self.remove_known(text);
        self.suspected.iter().for_each(|secret| mask(secret, text));
        if self.has_unknown {
            let mask_word = |piece: &str| match piece.trim_end() {
                word if looks_like_secret(word) => piece.replacen(word, MASK, 1),
                _ => piece.to_owned(),
            };
            *text = text.split_inclusive(char::is_whitespace).map(mask_word).collect();
        }
    }

    fn remove_known(&self, text: &mut String) {
        self.known.iter().for_each(|secret| mask(secret, text));
    }

    pub(super) fn remove_from_error(&self, error: &mut KsefApiError) {
        let facts = error.facts_mut();
        let is_about_credentials = matches!(facts.status, Some(401 | 403 | 407));
        for text in facts.details.iter_mut().chain([&mut facts.message]) {
            if is_about_credentials { self.remove_from(text) } else { self.remove_known(text) }
        }
        for text in facts.detail_code.iter_mut().chain(&mut facts.request_id) {
            self.remove_known(text);
        }
    }
}

/// A short secret is masked only where it stands alone, so that `test` leaves `latest` as it is.
fn mask(secret: &str, text: &mut String) {
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let is_in_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= SHORTEST || !is_in_a_word {
            masked.extend([&text[copied..start], MASK]);
            copied = end;
        }
    }
    *text = masked + &text[copied..];
}

/// Any header may hold a credential, except those that describe the content or trace the request.
fn is_harmless(name: &str) -> bool {
    const STARTS: [&str; 7] =
        ["accept", "content-", "if-", "trace", "cache-control", "range", "x-ms-blob-"];
    const ENDS: [&str; 7] =
        ["request-id", "correlation-id", "version", "format", "date", "agent", "host"];
    STARTS.iter().any(|start| name.starts_with(start)) || ENDS.iter().any(|end| name.ends_with(end))
}
