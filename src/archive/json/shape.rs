//! A vocabulary for saying what a document must look like, and its one checker.

use std::collections::HashSet;

use super::{Json, MAX_INTEGER};
use crate::archive::defect::{Checked, Defect, Locate, require};

/// No upper bound on a length.
pub const MANY: usize = usize::MAX;

pub enum Shape {
    Bool,
    /// A whole number in an inclusive range.
    Int(i64, i64),
    /// A string with this many code points, at least and at most.
    Text(usize, usize),
    /// A string that passes a test, and how to describe such a string.
    Pattern(&'static str, fn(&str) -> bool),
    OneOf(&'static [&'static str]),
    Nullable(&'static Shape),
    /// An array with this many items, at least and at most.
    List(&'static Shape, usize, usize),
    /// A list in which no item is repeated.
    Set(&'static Shape, usize, usize),
    /// An object with these members and no others. A name that ends in `?` may be absent.
    Object(&'static [(&'static str, Shape)]),
    /// Whatever passes a check of its own.
    Custom(fn(Json<'_>) -> Checked),
}

impl Shape {
    pub fn check(&self, value: Json<'_>) -> Checked {
        match *self {
            Self::Bool => {
                require!(
                    matches!(value.text(), "true" | "false"),
                    "must be true or false"
                );
            }
            Self::Int(min, max) => {
                let fits = value.as_int().is_some_and(|n| (min..=max).contains(&n));
                let range = range(min, max, max == MAX_INTEGER);
                require!(fits, "must be {range}, not {value}");
            }
            Self::Text(min, max) => {
                let length = value.as_str().map(|text| text.chars().count());
                require!(length.is_some(), "must be a string");
                require!(
                    length.is_some_and(|length| (min..=max).contains(&length)),
                    "must have {} characters",
                    range(min, max, max == MANY)
                );
            }
            Self::Pattern(what, test) => {
                let passes = value.as_str().is_some_and(|text| test(&text));
                require!(passes, "must be {what}");
            }
            Self::OneOf(words) => {
                require!(
                    value.as_str().is_some_and(|word| words.contains(&&*word)),
                    "must be \"{}\", not {value}",
                    words.join("\" or \"")
                );
            }
            Self::Nullable(_) if value.is_null() => {}
            Self::Nullable(shape) => shape.check(value)?,
            Self::List(item, min, max) => check_list(value, item, min, max)?,
            Self::Set(item, min, max) => {
                check_list(value, item, min, max)?;
                let mut seen = HashSet::new();
                for item in value.items() {
                    require!(seen.insert(item.str()), "repeats {item}");
                }
            }
            Self::Object(members) => check_object(value, members)?,
            Self::Custom(check) => check(value)?,
        }
        Ok(())
    }
}

fn check_list(list: Json<'_>, shape: &Shape, min: usize, max: usize) -> Checked {
    require!(list.is_array(), "must be an array");
    let mut count = 0;
    for item in list.items() {
        shape.check(item).at_index(count)?;
        count += 1;
    }
    require!(
        (min..=max).contains(&count),
        "must have {} items, not {count}",
        range(min, max, max == MANY)
    );
    Ok(())
}

fn check_object(object: Json<'_>, members: &[(&str, Shape)]) -> Checked {
    require!(object.is_object(), "must be an object");
    let mut present = vec![false; members.len()];
    for (name, value) in object.members() {
        let known = |(known, _): &(&str, Shape)| known.trim_end_matches('?') == name;
        let index = members
            .iter()
            .position(known)
            .ok_or_else(|| unknown_member().at(&name))?;
        members[index].1.check(value).at(&name)?;
        present[index] = true;
    }
    for ((name, _), present) in members.iter().zip(present) {
        require!(present || name.ends_with('?'), "lacks the member '{name}'");
    }
    Ok(())
}

pub fn unknown_member() -> Defect {
    Defect::invalid("is not a known member")
}

fn range<T: std::fmt::Display + PartialEq>(min: T, max: T, open: bool) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| match open {
        true => write!(f, "{min} or more"),
        false if min == max => write!(f, "{min}"),
        false => write!(f, "{min} to {max}"),
    })
}
