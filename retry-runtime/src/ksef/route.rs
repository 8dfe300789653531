//! Finds a request among KSeF's routes.

use super::group::Group;
use super::table;

pub(crate) struct Route {
    pub(super) template: &'static str,
    pub(super) group: Group,
    #[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
    is_write: bool,
    /// The template's literal end, which rules out most routes at a glance.
    tail: &'static [u8],
}

const METHODS: [(&str, &[Route]); 3] =
    [("GET", table::GET), ("POST", table::POST), ("DELETE", table::DELETE)];

impl Route {
    pub(super) const fn safe(template: &'static str, group: Group) -> Self {
        let bytes = template.as_bytes();
        let mut start = bytes.len();
        while start > 0 && bytes[start - 1] != b'}' {
            start -= 1;
        }
        Self { template, group, is_write: false, tail: bytes.split_at(start).1 }
    }

    pub(super) const fn write(template: &'static str, group: Group) -> Self {
        Self { is_write: true, ..Self::safe(template, group) }
    }

    /// The route that matches the end of `path`, and its method as the table spells it. Of
    /// several, the one with the most literal segments wins, then the longest.
    pub(super) fn find(method: &str, path: &str) -> Option<(&'static str, &'static Self)> {
        let (method, routes) =
            METHODS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(method))?;
        let path = path.trim_end_matches('/').as_bytes();
        let candidates = routes.iter().filter(|route| route.may_match(path));
        let matches = candidates.filter_map(|route| Some((route.rank(path)?, route)));
        matches.max_by_key(|&(rank, _)| rank).map(|(_, route)| (method, route))
    }

    fn may_match(&self, path: &[u8]) -> bool {
        self.tail
            .iter()
            .rev()
            .zip(path.iter().rev())
            .all(|(want, got)| *want == got.to_ascii_lowercase())
    }

    /// The numbers of literal segments and of all segments, if the route matches.
    fn rank(&self, path: &[u8]) -> Option<(u8, u8)> {
        let is_slash = |byte: &u8| *byte == b'/';
        let mut segments = path.rsplit(is_slash);
        let (mut literals, mut all) = (0, 0);
        for wanted in self.template.as_bytes()[1..].rsplit(is_slash) {
            let segment = segments.next().filter(|segment| !segment.is_empty())?;
            if !wanted.starts_with(b"{") {
                wanted.eq_ignore_ascii_case(segment).then_some(())?;
                literals += 1;
            }
            all += 1;
        }
        Some((literals, all))
    }
}

/// Whether repeating this request could do harm.
#[cfg(feature = "reqwest")]
pub(crate) fn is_write(method: &str, path: &str) -> bool {
    !matches!(method, "GET" | "HEAD" | "OPTIONS")
        && Route::find(method, path).is_none_or(|(_, route)| route.is_write)
}

/// Whether KSeF has a write at this path, for when the method is not known.
#[cfg(feature = "reqwest")]
pub(crate) fn has_write_at(path: &str) -> bool {
    METHODS
        .iter()
        .filter_map(|(method, _)| Route::find(method, path))
        .any(|(_, route)| route.is_write)
}
