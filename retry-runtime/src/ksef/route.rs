//! Finds a request among KSeF's routes.

use super::group::Group;
use super::table;

pub(crate) struct Route {
    pub(super) template: &'static str,
    pub(super) group: Group,
    #[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
    is_write: bool,
    tail: Tail,
}

/// The last bytes of a path or of a template's literal end, in one word. Comparing these rules out
/// most routes in an instruction or two.
#[derive(Clone, Copy)]
struct Tail {
    word: u64,
    mask: u64,
}

impl Tail {
    const fn of(mut text: &[u8]) -> Self {
        let (mut word, mut mask) = (0, 0_u64);
        while let [rest @ .., last] = text
            && *last != b'}'
            && mask != u64::MAX
        {
            word |= (last.to_ascii_lowercase() as u64) << mask.count_ones();
            (text, mask) = (rest, mask << 8 | 0xff);
        }
        Self { word, mask }
    }

    fn may_end(self, path: Self) -> bool {
        path.word & self.mask == self.word
    }
}

const METHODS: [(&str, &[Route]); 3] =
    [("GET", table::GET), ("POST", table::POST), ("DELETE", table::DELETE)];

impl Route {
    pub(super) const fn safe(template: &'static str, group: Group) -> Self {
        Self { template, group, is_write: false, tail: Tail::of(template.as_bytes()) }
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
        let tail = Tail::of(path);
        let matches = routes.iter().filter(|route| route.tail.may_end(tail) && route.ends(path));
        Some((method, matches.max_by(|a, b| a.rank().cmp(&b.rank()))?))
    }

    fn ends(&self, mut path: &[u8]) -> bool {
        let mut template = self.template[1..].bytes().rev();
        while let Some(wanted) = template.next() {
            path = match path {
                [.., last] if wanted == b'}' && *last != b'/' => {
                    template.find(|&byte| byte == b'{');
                    &path[..path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)]
                }
                [rest @ .., last] if last.to_ascii_lowercase() == wanted => rest,
                _ => return false,
            };
        }
        matches!(path, [] | [.., b'/'])
    }

    /// The numbers of literal segments and of all segments.
    fn rank(&self) -> (usize, usize) {
        let count = |wanted| self.template.matches(wanted).count();
        (count('/') - count('{'), count('/'))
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
