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
    /// The template's segments, last first. A parameter's segment is empty.
    segments: [&'static str; DEEPEST],
    depth: usize,
    /// The lengths of `segments`, a byte each, and a mask for the literal ones. One comparison
    /// with a path's lengths rules out almost every route.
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
        let (mut segments, mut depth, mut lengths, mut literals) = ([""; DEEPEST], 0, 0, 0);
        let (mut rest, mut at) = (template, template.len());
        while at > 0 {
            at -= 1;
            if template.as_bytes()[at] == b'/' {
                let (before, segment) = rest.split_at(at);
                if segment.as_bytes()[1] != b'{' {
                    segments[depth] = segment.split_at(1).1;
                    lengths |= (segments[depth].len() as u64) << (8 * depth);
                    literals |= 0xff << (8 * depth);
                }
                (rest, depth) = (before, depth + 1);
            }
        }
        Self { method, template, group, is_write, segments, depth, lengths, literals }
    }

    /// The route that matches the end of `path`. Of several, the one with the most literal
    /// segments wins, then the longest.
    pub(crate) fn find(method: &str, path: &str) -> Option<&'static Self> {
        Self::find_after(method, path).map(|(route, _)| route)
    }

    /// Like `find`, but only where a request is known to be for KSeF: on its own hosts, and on
    /// loopback straight after `/v2`, where test servers stand in for it.
    pub(crate) fn find_on(host: &str, method: &str, path: &str) -> Option<&'static Self> {
        if is_ksef_host(host) {
            return Self::find(method, path);
        }
        let (route, before) = is_loopback(host).then(|| Self::find_after(method, path))??;
        before.eq_ignore_ascii_case(b"v2").then_some(route)
    }

    /// The route, and the segment before it.
    fn find_after<'a>(method: &str, path: &'a str) -> Option<(&'static Self, &'a [u8])> {
        let mut tables = [table::GET, table::POST, table::DELETE].into_iter();
        let routes = tables.find(|routes| is_same(routes[0].method, method.as_bytes()))?;
        let (mut segments, mut lengths) = ([[].as_slice(); DEEPEST + 1], 0);
        let mut rest = path.trim_end_matches('/').as_bytes();
        for (at, segment) in segments.iter_mut().enumerate() {
            let slash = memchr::memrchr(b'/', rest);
            *segment = &rest[slash.map_or(0, |slash| slash + 1)..];
            lengths |= (segment.len().min(0xff) as u64) << (8 * at);
            match slash {
                Some(slash @ 1..) => rest = &rest[..slash],
                _ => break,
            }
        }
        let mut best: Option<&Self> = None;
        for route in routes {
            if lengths & route.literals == route.lengths
                && route.matches(&segments)
                && best.is_none_or(|best| route.rank() >= best.rank())
            {
                best = Some(route);
            }
        }
        best.map(|route| (route, segments[route.depth]))
    }

    fn matches(&self, from_end: &[&[u8]]) -> bool {
        self.segments[..self.depth].iter().zip(from_end).all(|(&wanted, &found)| match wanted {
            "" => !found.is_empty(),
            _ => is_same(wanted, found),
        })
    }

    fn rank(&self) -> (u32, usize) {
        (self.literals.count_ones(), self.depth)
    }

    /// Whether the route is public or part of logging in. Such a request takes no access token, and
    /// its success does not count as progress of the attempt.
    pub(crate) fn is_anonymous(&self) -> bool {
        self.group == Group::Anonymous
    }

    /// Whether this is the token redeem. It works once for each login, so after a failure the login
    /// has to start over.
    pub(crate) fn is_redeem(&self) -> bool {
        self.template == "/auth/token/redeem"
    }

    /// In group `other`, each route is counted alone.
    pub(super) fn own_counter(&self) -> Option<(&'static str, &'static str)> {
        (self.group == Group::Other).then_some((self.method, self.template))
    }

    pub(crate) fn is_counted_by(&self, counter: Counter) -> bool {
        // The limiter of the whole `Group::Other` also counts each known route of that group.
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

/// Whether a path is that of a signed link, which KSeF serves on its own host but outside its API.
pub(crate) fn is_storage(path: &str) -> bool {
    path.get(..9).is_some_and(|start| start.eq_ignore_ascii_case("/storage/"))
}

/// Whether KSeF has a write at this path, for when the method is not known.
pub(crate) fn has_write_at(path: &str) -> bool {
    ["POST", "DELETE"].iter().filter_map(|method| Route::find(method, path)).any(|it| it.is_write)
}

/// Compares without regard to case. The exact comparison comes first, since it is much faster.
fn is_same(wanted: &str, found: &[u8]) -> bool {
    wanted.as_bytes() == found || wanted.as_bytes().eq_ignore_ascii_case(found)
}

pub(crate) fn is_ksef_host(host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host).as_bytes();
    host.len().checked_sub(DOMAIN.len()).is_some_and(|at| {
        host[at..].eq_ignore_ascii_case(DOMAIN.as_bytes()) && matches!(host[..at], [] | [.., b'.'])
    })
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
