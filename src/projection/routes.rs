//! Every path under `indexes/`. Lookups and listings both come from this table.

use super::{Listing, Node, Visit, history, questions, real, reports, requests, results};
use crate::service::REQUESTS;
use crate::tree::Kind;
use crate::{RelPath, Result};

/// What is at a path below a route's directory. It gets the rest of the path.
type Lookup = fn(&Visit<'_>, &RelPath) -> Result<Node>;

/// The entries of a route's directory, or of one below it, apart from other routes.
type List = fn(&Visit<'_>, &RelPath) -> Result<Listing>;

pub struct Route {
    path: &'static str,
    /// Whether its parent's listing shows it. If not, it answers only by name.
    is_listed: bool,
    pub target: Target,
}

pub enum Target {
    File(fn(&Visit<'_>) -> Result<Node>),
    Dir(Lookup, List),
}

static ROUTES: &[Route] = &[
    dir("", real::lookup, real::list_root_or_below),
    // Hiding a real file would look like an edit to git.
    file(".ignore", |visit| real::or_text(visit, &ignore(visit))),
    file("README.md", |visit| {
        real::or_text(visit, include_str!("README.md"))
    }),
    unlisted(dir(REQUESTS, requests::lookup, no_entries)),
    dir("about", reports::about, no_entries),
    dir("ask", questions::ask, no_entries),
    dir("at", history::at, history::list_at),
    unlisted(file("catalog.sqlite", reports::catalog)),
    unlisted(dir(
        "conversations",
        reports::conversation,
        reports::list_conversations,
    )),
    dir("diff", history::diff, no_entries),
    dir("grep", questions::grep, no_entries),
    file("health.json", reports::health),
    dir("history", history::version, history::list_versions),
    dir("hits", questions::hits, no_entries),
    dir("json", questions::json, no_entries),
    dir("search", results::lookup, results::list),
    dir("sql", questions::sql, no_entries),
    file("status.json", reports::status),
    dir("views", reports::view, reports::list_plain_views),
    dir("views/categories", reports::view, reports::list_categories),
    dir("views/plans", reports::view, reports::list_plans),
    // A listing that needs the index would hold up a walk of the tree.
    unlisted(dir("views/tags", reports::view, reports::list_tags)),
];

const fn file(path: &'static str, lookup: fn(&Visit<'_>) -> Result<Node>) -> Route {
    Route {
        path,
        is_listed: true,
        target: Target::File(lookup),
    }
}

const fn dir(path: &'static str, lookup: Lookup, list: List) -> Route {
    Route {
        path,
        is_listed: true,
        target: Target::Dir(lookup, list),
    }
}

const fn unlisted(route: Route) -> Route {
    Route {
        is_listed: false,
        ..route
    }
}

/// The text of `.ignore`. Its first line undoes a real `.gitignore`, which would make rg find nothing
/// inside a result. The others keep rg out of the views when it starts above them.
fn ignore(visit: &Visit<'_>) -> String {
    if visit.engine().source().reserves_indexes() {
        return "!*\n/*\n".into();
    }
    // The real files may be the user's notes, which rg must still find.
    let is_virtual = |path: &&str| {
        RelPath::new(path)
            .is_ok_and(|path| path.names().count() == 1 && real::lookup(visit, &path).is_err())
    };
    let names = ROUTES.iter().map(|route| route.path).filter(is_virtual);
    names.fold("!*\n/.*\n".into(), |text, name| text + "/" + name + "\n")
}

/// For directories of questions, which are endless. A walk must not meet a file's text twice either.
fn no_entries(_: &Visit<'_>, _: &RelPath) -> Result<Listing> {
    Ok(Listing::new())
}

/// The innermost route that holds `path`, and the rest of the path.
pub fn find(path: &RelPath) -> Result<(&'static Route, RelPath)> {
    let rest_after = |route: &Route| match path.as_bytes().strip_prefix(route.path.as_bytes())? {
        rest if rest.is_empty() || route.path.is_empty() => Some(rest),
        rest => rest.strip_prefix(b"/"),
    };
    let holding = ROUTES
        .iter()
        .filter_map(|route| Some((route, rest_after(route)?)));
    let innermost = holding.min_by_key(|(_, rest)| rest.len());
    let (route, rest) = innermost.expect("the first route holds every path");
    Ok((route, RelPath::new(rest)?))
}

/// Whether a route has exactly this path.
pub fn has(path: &[u8]) -> bool {
    ROUTES.iter().any(|route| route.path.as_bytes() == path)
}

/// The routes that the listing of `dir` shows.
pub fn listed_in(dir: &RelPath) -> Listing {
    let entry = |route: &Route| {
        let (parent, name) = route.path.rsplit_once('/').unwrap_or(("", route.path));
        let kind = match route.target {
            Target::File(_) => Kind::File,
            Target::Dir(..) => Kind::Dir,
        };
        let is_shown = route.is_listed && !name.is_empty() && parent.as_bytes() == dir.as_bytes();
        is_shown.then(|| (name.into(), kind))
    };
    ROUTES.iter().filter_map(entry).collect()
}
