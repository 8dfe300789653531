//! Makes text from outside fit for a log.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::{self, Write};

const LONGEST: usize = 1024;
const ELLIPSIS: char = '…';
const MASK: &str = "[token]";
/// A shorter value would match ordinary words.
pub(crate) const SHORTEST_SECRET: usize = 8;

/// Puts `[token]` in place of the values that it has been given.
#[derive(Clone, Default)]
pub(crate) struct Masker {
    /// Longest first, since one may contain another.
    values: Vec<String>,
    /// Also masks each word of a text that looks like a secret.
    pub(crate) guesses: bool,
}

impl Masker {
    pub(crate) fn add(&mut self, values: impl IntoIterator<Item: Into<String>>) {
        self.values.extend(values.into_iter().map(Into::into));
        self.values.sort_by_key(|value| Reverse(value.len()));
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.add(other.values);
        self.guesses |= other.guesses;
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let mask_word = |piece: &str| match piece.trim_end() {
            word if self.guesses && looks_like_secret(word) => piece.replacen(word, MASK, 1),
            _ => piece.to_owned(),
        };
        self.id(text).split_inclusive(char::is_whitespace).map(mask_word).collect()
    }

    /// For a code or a request id, which always looks like a secret.
    pub(crate) fn id(&self, text: &str) -> String {
        self.values.iter().fold(text.to_owned(), |text, value| mask(value, &text))
    }
}

/// A short value is masked only where it stands alone, so that `test` leaves `latest` as it is.
fn mask(value: &str, text: &str) -> String {
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(value) {
        let end = start + value.len();
        let is_in_a_word = text[..start].ends_with(char::is_alphanumeric)
            || text[end..].starts_with(char::is_alphanumeric);
        if value.len() >= SHORTEST_SECRET || !is_in_a_word {
            masked.extend([&text[copied..start], MASK]);
            copied = end;
        }
    }
    masked + &text[copied..]
}

/// Shows text as one line of at most 1 KiB, without URLs or tokens.
pub(crate) struct Clean<'a>(pub(crate) &'a str);

impl Clean<'_> {
    fn chars(&self) -> impl Iterator<Item = char> {
        let mut previous = "";
        self.0.split_inclusive(char::is_whitespace).flat_map(move |piece| {
            let word = piece.trim_end();
            let shown = if word.is_empty() {
                word
            } else {
                redact(word, std::mem::replace(&mut previous, word))
            };
            shown.chars().chain(piece[word.len()..].chars())
        })
    }
}

fn redact<'a>(word: &'a str, previous: &str) -> &'a str {
    let has_query = word.split_once('?').is_some_and(|(_, query)| query.contains('='));
    let is_path = word
        .trim_start_matches(['"', '\'', '`', '('])
        .strip_prefix('/')
        .is_some_and(|rest| rest.contains('/'));
    if word.contains("://") || has_query || is_path {
        return "[url]";
    }
    // "Basic" is also an ordinary word, but the one after that is not this long.
    let follows_scheme =
        ends_with(previous, "bearer") || (ends_with(previous, "basic") && word.len() >= 16);
    let is_assigned = word.split_once('=').is_some_and(|(name, _)| names_secret(name));
    let is_named =
        names_secret(previous.trim_end_matches([':', '"', '\''])) && looks_like_secret(word);
    // Every JSON Web Token, KSeF's among them, starts with `{"` in base64.
    let is_jwt = word.contains("eyJ") && word.contains('.');
    if follows_scheme || is_assigned || is_named || is_jwt { MASK } else { word }
}

pub(crate) fn names_secret(name: &str) -> bool {
    ["token", "key", "secret", "password", "sig", "signature", "credential", "credentials"]
        .iter()
        .any(|secret| ends_with(name, secret))
}

/// Whether a word mixes small letters and digits as no ordinary word does, or is too long for one.
pub(crate) fn looks_like_secret(word: &str) -> bool {
    let word = word.trim_matches(|c: char| !c.is_alphanumeric());
    let has = |kind: fn(&u8) -> bool| word.as_bytes().iter().any(kind);
    word.is_ascii()
        && has(u8::is_ascii_digit)
        && (word.len() >= 24 || (word.len() >= 8 && has(u8::is_ascii_lowercase)))
}

fn ends_with(text: &str, end: &str) -> bool {
    text.len()
        .checked_sub(end.len())
        .is_some_and(|at| text.as_bytes()[at..].eq_ignore_ascii_case(end.as_bytes()))
}

/// Control characters, and the Unicode ones that break a line or reverse its direction.
fn disturbs_a_log(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for Clean<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut room = LONGEST - ELLIPSIS.len_utf8();
        let mut buffer = [0; 4];
        for c in self.chars() {
            let shown = if disturbs_a_log(c) {
                Cow::Owned(c.escape_default().to_string())
            } else {
                Cow::Borrowed(&*c.encode_utf8(&mut buffer))
            };
            let Some(left) = room.checked_sub(shown.len()) else {
                return f.write_char(ELLIPSIS);
            };
            room = left;
            f.write_str(&shown)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Clean<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
