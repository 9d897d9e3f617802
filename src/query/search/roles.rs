//! `role:`, which says in whose messages the words beside it must stand.

use super::filter::Filter;
use super::lex::bad;
use super::parse::Expr;
use crate::Result;
use crate::extract::Role;
use crate::index::Entry;

/// A set of roles. Text outside a conversation has the role `None`.
#[derive(Clone, Copy, PartialEq)]
pub struct Roles(u8);

impl Roles {
    /// Text of any role, or of none.
    pub const ANY: Self = Self(0b1111);

    pub fn parse(name: &str) -> Result<Self> {
        let mut roles = Role::ALL.into_iter();
        let role = roles.find(|role| role.as_str().eq_ignore_ascii_case(name));
        role.map(|role| Self::only(Some(role)))
            .ok_or_else(|| bad("role: takes user, assistant or tool"))
    }

    fn only(role: Option<Role>) -> Self {
        Self(role.map_or(1, |role| 2 << role as u8))
    }

    pub fn contains(self, role: Option<Role>) -> bool {
        self.0 & Self::only(role).0 != 0
    }

    /// Whether `file` can have text of these roles.
    pub fn can_be_in(self, file: &Entry) -> bool {
        self.contains(None) || file.format.as_log().is_some()
    }

    /// The roles that hold for the words in `group`, given that these hold around it.
    pub fn within(self, group: &[Expr]) -> Self {
        group
            .iter()
            .filter_map(Expr::as_roles)
            .fold(self, Self::and)
    }

    /// No word has two roles, so `role:user role:assistant` can only mean either.
    fn and(self, other: Self) -> Self {
        match self.0 & other.0 {
            0 => Self(self.0 | other.0),
            both => Self(both),
        }
    }
}

impl Expr {
    /// The roles that it allows, if it speaks of nothing else.
    pub fn as_roles(&self) -> Option<Roles> {
        let each = |parts: &[Self]| parts.iter().map(Self::as_roles).collect::<Option<Vec<_>>>();
        match self {
            Self::Filter(Filter::Role(roles)) => Some(*roles),
            Self::Filter(_) | Self::Text(_) => None,
            Self::Not(excluded) => Some(Roles(Roles::ANY.0 & !excluded.as_roles()?.0)),
            Self::All(parts) => each(parts)?.into_iter().reduce(Roles::and),
            Self::Any(parts) => each(parts)?.into_iter().reduce(|a, b| Roles(a.0 | b.0)),
        }
    }

    /// The roles that hold for all of its words.
    pub fn roles(&self) -> Roles {
        match self {
            Self::All(parts) => Roles::ANY.within(parts),
            _ => Roles::ANY,
        }
    }
}
