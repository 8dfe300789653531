//! Finds a request among KSeF's routes.

use std::net::IpAddr;
use std::sync::LazyLock;

use matchit::Router;

use super::group::Group;
use super::table::ROUTES;
pub(crate) use super::table::Route;
use crate::limiter::Counter;

const DOMAIN: &str = "ksef.mf.gov.pl";

static ROUTERS: LazyLock<[(&str, Router<&Route>); 3]> = LazyLock::new(|| {
    ["GET", "POST", "DELETE"].map(|method| {
        let mut router = Router::new();
        for route in ROUTES.iter().filter(|route| route.method == method) {
            router.insert(route.template, route).expect("no two routes are the same");
        }
        (method, router)
    })
});

impl Route {
    /// The route that matches the end of `path`, in any case. Of several, the longest wins, and then
    /// a literal segment over a parameter.
    pub(crate) fn find(method: &str, path: &str) -> Option<&'static Self> {
        Self::find_after(method, path).map(|(route, _)| route)
    }

    /// Like `find`, but only where a request is known to be for KSeF: on its own hosts, and on
    /// loopback straight after `/v2`, where test servers stand in for it.
    pub(crate) fn find_on(host: &str, method: &str, path: &str) -> Option<&'static Self> {
        if is_ksef_host(host) {
            return Self::find(method, path);
        }
        let (route, follows_v2) = is_loopback(host).then(|| Self::find_after(method, path))??;
        follows_v2.then_some(route)
    }

    /// The route, and whether it comes straight after `/v2`.
    fn find_after(method: &str, path: &str) -> Option<(&'static Self, bool)> {
        let (_, router) = ROUTERS.iter().find(|(known, _)| known.eq_ignore_ascii_case(method))?;
        let lowered = path.trim_end_matches('/').to_ascii_lowercase();
        let mut starts = lowered.bytes().enumerate().filter(|&(_, byte)| byte == b'/');
        let (found, at) =
            starts.find_map(|(at, _)| Some((router.at(&lowered[at..]).ok()?.value, at)))?;
        Some((found, lowered[..at].ends_with("/v2")))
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
