//! Finds a request among KSeF's routes.

use std::net::IpAddr;

use super::group::Group;
use super::table;
use crate::limiter::Counter;

const DOMAIN: &str = "ksef.mf.gov.pl";
/// The most segments that a template has.
const DEEPEST: usize = 6;

pub(crate) struct Route {
    pub(crate) method: &'static str,
    pub(crate) template: &'static str,
    pub(super) group: Group,
    pub(crate) is_write: bool,
    depth: usize,
    /// The lengths of the literal segments, a byte each from the last on, and a mask for them.
    /// One comparison with a path's lengths rules out almost every route.
    lengths: u64,
    literals: u64,
}

impl Route {
    pub(super) const fn get(template: &'static str, group: Group) -> Self {
        Self::new("GET", template, group, false)
    }

    pub(super) const fn safe_post(template: &'static str, group: Group) -> Self {
        Self::new("POST", template, group, false)
    }

    pub(super) const fn post(template: &'static str, group: Group) -> Self {
        Self::new("POST", template, group, true)
    }

    pub(super) const fn delete(template: &'static str, group: Group) -> Self {
        Self::new("DELETE", template, group, true)
    }

    const fn new(
        method: &'static str,
        template: &'static str,
        group: Group,
        is_write: bool,
    ) -> Self {
        let (mut rest, mut depth, mut lengths, mut literals) = (template.as_bytes(), 0, 0, 0_u64);
        while let [first, tail @ ..] = rest {
            match first {
                b'/' => {
                    (depth, lengths, literals) = (depth + 1, lengths << 8, literals << 8 | 0xff)
                }
                b'{' => literals &= !0xff,
                _ => lengths += 1,
            }
            rest = tail;
        }
        assert!(depth <= DEEPEST);
        Self { method, template, group, is_write, depth, lengths: lengths & literals, literals }
    }

    /// The route that matches the end of `path`. Of several, the one with the most literal
    /// segments wins, then the longest.
    pub(crate) fn find(method: &str, path: &str) -> Option<&'static Self> {
        let mut tables = [table::GET, table::POST, table::DELETE].into_iter();
        let routes = tables.find(|routes| routes[0].method.eq_ignore_ascii_case(method))?;
        let (mut segments, mut lengths) = ([[].as_slice(); DEEPEST], [0; 8]);
        for (at, segment) in segments_from_end(path).take(DEEPEST).enumerate() {
            (segments[at], lengths[at]) = (segment, segment.len().try_into().unwrap_or(u8::MAX));
        }
        let lengths = u64::from_le_bytes(lengths);
        let alike = routes.iter().filter(|route| lengths & route.literals == route.lengths);
        alike
            .filter(|route| route.matches(&segments))
            .max_by_key(|it| (it.literals.count_ones(), it.depth))
    }

    fn matches(&self, from_end: &[&[u8]]) -> bool {
        let wanted = segments_from_end(self.template).take(self.depth);
        wanted.zip(from_end).all(|(wanted, found)| match wanted {
            [b'{', ..] => !found.is_empty(),
            literal => literal.eq_ignore_ascii_case(found),
        })
    }

    /// Like `find`, but only where a request is known to be for KSeF: on its own hosts, and on
    /// loopback straight after `/v2`, where test servers stand in for it.
    pub(crate) fn find_on(host: &str, method: &str, path: &str) -> Option<&'static Self> {
        if is_ksef_host(host) {
            return Self::find(method, path);
        }
        is_loopback(host).then(|| Self::find(method, path))?.filter(|route| {
            segments_from_end(path)
                .nth(route.depth)
                .is_some_and(|it| it.eq_ignore_ascii_case(b"v2"))
        })
    }

    /// It is part of logging in, or public. It takes no access token, and is never progress that
    /// a retry must keep.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.group == Group::Anonymous
    }

    /// It works once for each login, so after a failure the login has to start over.
    pub(crate) fn is_redeem(&self) -> bool {
        self.template == "/auth/token/redeem"
    }

    /// In group `other`, each route is counted alone.
    pub(super) fn own_counter(&self) -> Option<(&'static str, &'static str)> {
        (self.group == Group::Other).then_some((self.method, self.template))
    }

    pub(crate) fn is_counted_by(&self, counter: Counter) -> bool {
        // Whoever gave a call `Group::Other` meant it for that group's known routes too.
        counter.group == self.group.name()
            && counter.route.is_none_or(|route| Some(route) == self.own_counter())
    }
}

/// Whether a counter takes the requests to KSeF whose route is not in the table.
pub(crate) fn counts_unknown_routes(counter: Counter) -> bool {
    counter == Counter { group: Group::Other.name(), route: None }
}

/// Whether a URL is KSeF's or a test server's, whatever its route.
pub(crate) fn is_ksef_url(host: &str, path: &str) -> bool {
    is_ksef_host(host) || (is_loopback(host) && path.contains("/v2/"))
}

/// Whether KSeF has a write at this path, for when the method is not known.
pub(crate) fn has_write_at(path: &str) -> bool {
    ["POST", "DELETE"].iter().filter_map(|method| Route::find(method, path)).any(|it| it.is_write)
}

fn segments_from_end(path: &str) -> impl Iterator<Item = &[u8]> {
    path.trim_end_matches('/').as_bytes().rsplit(|&byte| byte == b'/')
}

fn is_ksef_host(host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host).as_bytes();
    host.len().checked_sub(DOMAIN.len()).is_some_and(|at| {
        host[at..].eq_ignore_ascii_case(DOMAIN.as_bytes()) && matches!(host[..at], [] | [.., b'.'])
    })
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
