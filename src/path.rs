//! Paths inside a source. They are bytes, and cannot lead outside it.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use bstr::ByteSlice;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use serde::{Deserialize, Serialize};

use crate::escape::Escaped;
use crate::{Error, Result};

/// Names joined by `/`, from the root of a source. The root itself is empty.
///
/// No name is empty, `.` or `..`, or holds a NUL. Paths order by their bytes and are cheap to clone.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<u8>")]
pub struct RelPath(Arc<[u8]>);

impl RelPath {
    /// The root of the source.
    pub fn root() -> Self {
        Self::default()
    }

    /// Checks that `path` is empty or valid names joined by `/`.
    pub fn new(path: impl AsRef<[u8]>) -> Result<Self> {
        let path = path.as_ref();
        if path.is_empty() || path.split_str("/").all(Self::is_valid_name) {
            return Ok(Self(path.into()));
        }
        let shown = Escaped(path);
        Err(Error::invalid(format!(
            "'{shown}' is not a plain relative path"
        )))
    }

    /// Whether `name` can be one step of a path.
    pub fn is_valid_name(name: &[u8]) -> bool {
        !matches!(name, b"" | b"." | b"..") && memchr::memchr2(b'/', 0, name).is_none()
    }

    /// This path followed by `rest`, which is one or more names.
    ///
    /// # Panics
    /// If `rest` is not a valid path. Names from the kernel or a directory listing always are;
    /// check all others with [`RelPath::new`] first.
    pub fn join(&self, rest: impl AsRef<[u8]>) -> Self {
        let rest = rest.as_ref();
        if rest.is_empty() {
            return self.clone();
        }
        assert!(rest.split_str("/").all(Self::is_valid_name));
        if self.is_root() {
            return Self(rest.into());
        }
        Self([&self.0, &b"/"[..], rest].concat().into())
    }

    /// Whether this is the root.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// The directory that holds this path; `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        let end = self.0.rfind_byte(b'/').unwrap_or(0);
        (!self.is_root()).then(|| Self(self.0[..end].into()))
    }

    /// The last name; empty for the root.
    pub fn name(&self) -> &[u8] {
        &self.0[self.0.rfind_byte(b'/').map_or(0, |slash| slash + 1)..]
    }

    /// What follows the last dot of the name, unless that dot starts the name.
    pub fn extension(&self) -> Option<&[u8]> {
        self.as_path().extension().map(OsStr::as_bytes)
    }

    /// Each name, from the root down.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0
            .split(|&byte| byte == b'/')
            .filter(|name| !name.is_empty())
    }

    /// The rest of this path if it is `dir` or lies below it.
    pub fn below(&self, dir: &Self) -> Option<&[u8]> {
        match self.0.strip_prefix(&*dir.0)? {
            rest if rest.is_empty() || dir.is_root() => Some(rest),
            rest => rest.strip_prefix(b"/"),
        }
    }

    /// Whether this path is `dir` or lies below it.
    pub fn starts_with(&self, dir: &Self) -> bool {
        self.below(dir).is_some()
    }

    /// The first of all possible paths below this one, which then follow it without a gap. Names
    /// such as `a.md` sort between `a` and those below `a`.
    pub fn first_below(&self) -> Self {
        self.join([1])
    }

    /// The path's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The same bytes as a relative [`Path`].
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl TryFrom<Vec<u8>> for RelPath {
    type Error = Error;

    fn try_from(path: Vec<u8>) -> Result<Self> {
        Self::new(path)
    }
}

impl AsRef<[u8]> for RelPath {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Borrow<[u8]> for RelPath {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// One line of inert text, whatever the names hold; `.` for the root.
impl fmt::Display for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(if self.is_root() { b"." } else { &self.0 }).fmt(f)
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_bstr().fmt(f)
    }
}

/// A path is SQL text with exactly its bytes.
impl ToSql for RelPath {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        ValueRef::Text(self.as_bytes()).to_sql(place)
    }
}

impl FromSql for RelPath {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::new(value.as_bytes()?).map_err(FromSqlError::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> RelPath {
        RelPath::new(text).unwrap()
    }

    #[test]
    fn nothing_leads_outside_the_source() {
        for bad in ["/a", "a/", "a//b", "..", "a/../b", "./a", "a\0b"] {
            assert!(RelPath::new(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn below_respects_name_boundaries() {
        assert_eq!(path("a/b/c").below(&path("a")), Some(&b"b/c"[..]));
        assert_eq!(path("a").below(&path("a")), Some(&b""[..]));
        assert_eq!(path("a").below(&RelPath::root()), Some(&b"a"[..]));
        assert_eq!(path("ab").below(&path("a")), None);
    }

    #[test]
    fn parents_end_at_the_root() {
        assert_eq!(path("a/b").parent(), Some(path("a")));
        assert_eq!(path("a").parent(), Some(RelPath::root()));
        assert_eq!(RelPath::root().parent(), None);
    }
}
