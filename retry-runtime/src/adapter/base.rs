//! The base URL, which decides who may see the token.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::error::{Delivery, ErrorKind, KsefApiError};
use crate::request::Address;

#[derive(Clone)]
pub(super) struct Base {
    scheme: Box<str>,
    host: Box<str>,
    port: Option<u16>,
    /// Without a trailing slash.
    path: Box<str>,
}

impl Base {
    pub(super) fn parse(text: &str) -> Result<Self, KsefApiError> {
        // The error does not quote the URL, which may hold a password.
        let invalid = |why: &dyn std::fmt::Display| {
            let message = format!("the base URL is not an http or https URL: {why}");
            KsefApiError::new(ErrorKind::Client, Delivery::NotSent, message)
        };
        let url = Url::parse(text.trim()).map_err(|error| invalid(&error))?;
        let ("http" | "https", Some(host)) = (url.scheme(), url.host_str()) else {
            return Err(invalid(&"it begins with something else"));
        };
        Ok(Self {
            scheme: url.scheme().into(),
            host: host.into(),
            port: url.port_or_known_default(),
            path: url.path().trim_end_matches('/').into(),
        })
    }

    /// The rest of the path, if the address is under the base.
    pub(super) fn rest_of<'a>(&self, address: &Address<'a>) -> Option<&'a str> {
        let is_same =
            |ours: &str, theirs: &str| ours == theirs || ours.eq_ignore_ascii_case(theirs);
        let is_same_origin = address.port == self.port
            && is_same(&self.scheme, address.scheme)
            && is_same(&self.host, address.host);
        let rest = address.path.strip_prefix(&*self.path).filter(|_| is_same_origin)?;
        let is_below = (rest.is_empty() || rest.starts_with('/')) && !climbs(rest);
        is_below.then_some(rest)
    }
}

/// Whether a server could read a `..` segment in the path, however it is spelled.
fn climbs(path: &str) -> bool {
    if memchr::memchr2(b'.', b'%', path.as_bytes()).is_none() {
        return false;
    }
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."))
}
