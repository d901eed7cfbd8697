//! Typed reading of the tree. Each problem carries its line and the path of its field.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::str::FromStr;

use super::keys;
use super::tree::{Node, Value};
use crate::Problem;

const MAX_WARNINGS: usize = 100;
const MAX_KEY_LENGTH: usize = 320;

#[derive(Clone)]
pub(super) struct Field<'a> {
    node: &'a Node,
    path: String,
    warnings: &'a RefCell<Vec<Problem>>,
}

/// A map with known keys. What is not taken from it is unknown.
pub(super) struct Record<'a> {
    whole: Field<'a>,
    rest: Vec<(&'a str, Field<'a>)>,
    /// The keys that were asked for, and whether the map has each.
    known: Vec<(&'static str, bool)>,
}

impl<'a> Field<'a> {
    pub(super) fn root(node: &'a Node, warnings: &'a RefCell<Vec<Problem>>) -> Self {
        Self { node, path: String::new(), warnings }
    }

    pub(super) fn line(&self) -> usize {
        self.node.line
    }

    pub(super) fn problem(&self, message: impl Display) -> Problem {
        Problem { line: Some(self.line()), field: self.path.clone(), message: message.to_string() }
    }

    pub(super) fn warn(&self, message: impl Display) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(self.problem(message));
        }
    }

    pub(super) fn text(&self) -> Result<&'a str, Problem> {
        match &self.node.value {
            Value::Text(text) => Ok(text.trim()),
            Value::Null => Ok(""),
            _ => Err(self.problem("expected a single value, not a list or map")),
        }
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, Problem> {
        self.text()?.parse().map_err(|error| self.problem(error))
    }

    pub(super) fn items(&self) -> Result<Vec<Self>, Problem> {
        let Value::List(items) = &self.node.value else {
            return Err(self.problem("expected a list: [a, b], or lines that start with `- `"));
        };
        let item = |(index, node): (usize, &'a _)| {
            self.child(AsRef::as_ref(node), format!("{}[{index}]", self.path))
        };
        Ok(items.iter().enumerate().map(item).collect())
    }

    /// The pairs of a map, its own first, then those that `<<` merges in.
    pub(super) fn pairs(&self) -> Result<Vec<(&'a str, Self)>, Problem> {
        let mut pairs = Vec::new();
        let mut seen = HashSet::new();
        let mut maps = vec![self.node];
        while let Some(map) = maps.pop() {
            let Value::Map(children) = &map.value else {
                return Err(self.problem("expected a map of `name: value`"));
            };
            for [key, value] in children.as_chunks().0 {
                let key = self.child(key, self.path.clone());
                let name = key.text()?;
                if name.len() > MAX_KEY_LENGTH {
                    return Err(key.problem(format!("a key is over {MAX_KEY_LENGTH} bytes long")));
                }
                let dot = if self.path.is_empty() { "" } else { "." };
                let field = self.child(value, format!("{}{dot}{}", self.path, keys::shown(name)));
                match (name, &value.value) {
                    ("<<", Value::List(many)) => maps.extend(many.iter().rev().map(AsRef::as_ref)),
                    ("<<", _) => maps.push(value),
                    _ if seen.insert(name) => pairs.push((name, field)),
                    _ if std::ptr::eq(map, self.node) => return Err(field.problem(TWICE)),
                    _ => {}
                }
            }
        }
        Ok(pairs)
    }

    pub(super) fn record(&self) -> Result<Record<'a>, Problem> {
        Ok(Record { whole: self.clone(), rest: self.pairs()?, known: Vec::new() })
    }

    fn child(&self, node: &'a Node, path: String) -> Self {
        Self { node, path, warnings: self.warnings }
    }

    /// Whether nothing was written, as when a template's variable is unset. `""` is not null.
    pub(super) fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    fn is_blank(&self) -> bool {
        self.text().is_ok_and(str::is_empty)
    }
}

const TWICE: &str = "given twice; keep one";

impl<'a> Record<'a> {
    /// Takes a field, which counts as absent if it is empty.
    ///
    /// `minversion` and `min_version` mean `minVersion`: to skip them as unknown would quietly
    /// drop a safeguard.
    pub(super) fn take(&mut self, name: &'static str) -> Result<Option<Field<'a>>, Problem> {
        Ok(self.take_even_if_blank(name)?.filter(|field| !field.is_blank()))
    }

    pub(super) fn take_even_if_blank(
        &mut self,
        name: &'static str,
    ) -> Result<Option<Field<'a>>, Problem> {
        let mut found = self.rest.extract_if(.., |(key, _)| keys::same(key, name));
        let (first, second) = (found.next(), found.next());
        if let Some((_, second)) = second {
            return Err(second.problem(TWICE));
        }
        self.known.push((name, first.is_some()));
        Ok(first.map(|(_, field)| field))
    }

    pub(super) fn problem(&self, message: impl Display) -> Problem {
        self.whole.problem(message)
    }

    pub(super) fn require(&mut self, name: &'static str) -> Result<Field<'a>, Problem> {
        self.take(name)?.ok_or_else(|| self.whole.problem(format!("`{name}` is missing")))
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(
        &mut self,
        name: &'static str,
    ) -> Result<Option<T>, Problem> {
        self.take(name)?.map(|field| field.parse()).transpose()
    }

    /// Reads each item of a list, which may be absent.
    pub(super) fn list<T>(
        &mut self,
        name: &'static str,
        read: impl FnMut(&Field<'a>) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        match self.take(name)? {
            Some(list) => list.items()?.iter().map(read).collect(),
            None => Ok(Vec::new()),
        }
    }

    /// Refuses a key that looks like a slip, and warns of the other unknown ones, which a later
    /// release may have written.
    pub(super) fn check_the_rest(self) -> Result<(), Problem> {
        for (key, field) in &self.rest {
            if let Some(slip) = keys::slip(key, &self.known) {
                return Err(field.problem(slip));
            }
            field.warn("unknown field, ignored");
        }
        Ok(())
    }

    pub(super) fn refuse_the_rest(self, message: &str) -> Result<(), Problem> {
        self.rest.first().map_or(Ok(()), |(_, field)| Err(field.problem(message)))
    }
}
