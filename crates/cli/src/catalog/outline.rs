//! Where each value of a YAML or JSON document is in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, StructureStyle};

pub(super) struct Node {
    /// In bytes. That of a block list or map ends with its last value.
    pub span: Range<usize>,
    pub kind: Kind,
    /// The items of a list, or the keys and values of a map in turn.
    pub children: Vec<Node>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Kind {
    Scalar(String),
    Alias,
    /// In brackets or braces, as all of JSON is.
    Flow,
    Block,
}

impl Node {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut open: Vec<Self> = Vec::new();
        for event in Parser::new_from_str(text) {
            let (event, span) = event.ok()?;
            let span = span.start.byte_offset()?..span.end.byte_offset()?;
            let new = |kind| Self { span: span.clone(), kind, children: Vec::new() };
            let node = match event {
                Event::MappingStart(style, ..) | Event::SequenceStart(style, ..) => {
                    let is_block = style == StructureStyle::Block;
                    open.push(new(if is_block { Kind::Block } else { Kind::Flow }));
                    continue;
                }
                Event::MappingEnd | Event::SequenceEnd => {
                    let mut node = open.pop()?;
                    node.span.end = match node.kind {
                        Kind::Block => node.children.iter().map(|child| child.span.end).max()?,
                        _ => span.start + 1,
                    };
                    node
                }
                Event::Scalar(value, ..) => new(Kind::Scalar(value.into_owned())),
                Event::Alias(_) => new(Kind::Alias),
                _ => continue,
            };
            match open.last_mut() {
                Some(parent) => parent.children.push(node),
                None if node.children.is_empty() => {}
                None => return Some(node),
            }
        }
        None
    }

    /// The key and the value of a map's first pair whose key is wanted.
    pub(super) fn pair(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&[Self; 2]> {
        let mut pairs = self.children.as_chunks().0.iter();
        pairs.find(|[key, _]| matches!(&key.kind, Kind::Scalar(name) if is_wanted(name)))
    }

    /// A field of the catalog's format, whose names ignore case.
    pub(super) fn field(&self, name: &str) -> Option<&[Self; 2]> {
        self.pair(|key| key.eq_ignore_ascii_case(name))
    }

    pub(super) fn is_collection(&self) -> bool {
        matches!(self.kind, Kind::Flow | Kind::Block)
    }
}
