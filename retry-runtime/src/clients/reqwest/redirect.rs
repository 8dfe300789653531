//! Tells whether a write was redirected, which reqwest does not always show.
//!
//! Most redirects show in the response's URL. A redirect to the same URL does not, and one to an
//! unreachable target looks as if the write itself had found no connection. To detect those, this
//! watches when reqwest drops the request's body and headers.

use std::fmt::{self, Write};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};

use super::reqwest::{self, Body, Client, Request, Response, Url};
use super::watched::Watched;
use crate::request::Upload;

pub(super) struct Lookout {
    body: Upload,
    /// reqwest keeps a body of bytes until the response, unless a redirect turns the request into a
    /// GET. Any other body goes once it is sent, so a content header is watched in its place.
    is_body_kept: bool,
    content_header: Option<Upload>,
    /// A header that outlives any redirect. Once it is dropped, reqwest has finished, and it is a
    /// later middleware that is pending.
    witness: Option<Upload>,
    was_sent: bool,
    became_a_get: bool,
}

impl Lookout {
    pub(super) fn new(request: &mut Request, has_middleware: bool) -> Self {
        let (own, body) = (request.body_mut().take().unwrap_or_default(), Upload::default());
        let is_body_kept = own.as_bytes().is_some_and(|bytes| !bytes.is_empty());
        *request.body_mut() = Some(Watched(own, body.clone()).into_body());

        let headers = request.headers_mut();
        let name = [CONTENT_LENGTH, CONTENT_TYPE].into_iter().find(|it| headers.contains_key(it));
        let content_header =
            name.filter(|_| !is_body_kept).and_then(|it| watch(headers.get_mut(it)?));
        // A write is never answered from a cache, so this header changes nothing.
        let no_cache = HeaderValue::from_static("no-cache");
        let witness =
            has_middleware.then(|| watch(headers.entry(CACHE_CONTROL).or_insert(no_cache)));
        Self {
            body,
            is_body_kept,
            content_header,
            witness: witness.flatten(),
            was_sent: false,
            became_a_get: false,
        }
    }

    /// Call it whenever the sending is pending.
    pub(super) fn look(&mut self) {
        let content =
            if self.is_body_kept { Some(&self.body) } else { self.content_header.as_ref() };
        let is_content_dropped = content.is_some_and(Upload::is_dropped);
        match self.witness.as_ref().map(Upload::is_dropped) {
            Some(true) if is_content_dropped || content.is_none() => return,
            // A later middleware has replaced the header, so it shows nothing.
            Some(true) => self.witness = None,
            Some(false) | None => {}
        }
        self.was_sent |= self.body.is_dropped();
        self.became_a_get |= is_content_dropped;
    }

    pub(super) fn saw_redirect(
        &self,
        result: Result<&Response, Option<&reqwest::Error>>,
        url: &Url,
    ) -> bool {
        match result {
            Ok(_) => self.became_a_get,
            // The request was built, so a builder error means a bad scheme: its own or a `Location`'s.
            Err(Some(error)) if error.is_builder() => {
                error.url().is_none_or(|failed| failed.scheme() != url.scheme())
            }
            Err(error) => error.is_some_and(reqwest::Error::is_connect) && self.was_sent,
        }
    }
}

/// Swaps a header's value for an equal one that can be watched.
fn watch(value: &mut HeaderValue) -> Option<Upload> {
    let upload = Upload::default();
    let watched = Watched(Body::from(value.as_bytes().to_vec()), upload.clone());
    *value = HeaderValue::from_maybe_shared(Bytes::from_owner(watched)).ok()?;
    // Or HTTP/2 would keep it in its table of headers.
    value.set_sensitive(true);
    Some(upload)
}

/// Whether a client follows no second redirect, or has a policy of its user's own. Only its `Debug`
/// text shows that, and leaves the default policy out.
pub(super) fn is_under_control(client: &Client) -> bool {
    let mut field = PolicyField(None);
    _ = write!(field, "{client:?}");
    let policy =
        field.0.as_deref().and_then(|it| it.strip_prefix(": \"Policy(")).unwrap_or_default();
    ["None", "Custom", "Limit(0)", "Limit(1)"].iter().any(|it| policy.starts_with(it))
}

/// Keeps one field of that text, and cuts it off there: all of it would double a request's cost.
struct PolicyField(Option<String>);

impl Write for PolicyField {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        match (&mut self.0, piece) {
            (_, "default_headers") | (Some(_), ", ") => return Err(fmt::Error),
            (None, "redirect_policy") => self.0 = Some(String::with_capacity(32)),
            (Some(text), _) => text.push_str(piece),
            (None, _) => {}
        }
        Ok(())
    }
}
