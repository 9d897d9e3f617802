//! The route by which a command asks the mount when a sandbox refuses its socket.

use super::{Content, MAX_ANSWER, Node, Visit};
use crate::service::Server;
use crate::{Error, RelPath, Result};

pub fn lookup(visit: &Visit<'_>, path: &RelPath) -> Result<Node> {
    let server = visit.projection.server.as_ref();
    let server = server.ok_or_else(Error::not_found)?;
    if !Server::is_reply(path) {
        return Ok(Node::Dir);
    }
    Content::render(MAX_ANSWER, |out| {
        server.write_reply(path, out, visit.cancel)
    })
    .map(Node::Rendered)
}
