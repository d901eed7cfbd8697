//! YAML as a tree of text that remembers its lines. Scalars stay text, so `1.10` is not `1.1`.
//!
//! The catalog is not read by serde, because serde has to buffer a value to collect unknown keys or
//! to put off reading an entry until its `requires` is known. A buffered value loses its line, and
//! an unquoted `1.10` in it becomes a float.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::Problem;

/// The largest catalog that is read.
pub const MAX_CATALOG_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 400_000;

pub(super) struct Node {
    pub line: usize,
    pub value: Value,
}

pub(super) enum Value {
    Null,
    Text(String),
    List(Vec<Rc<Node>>),
    /// Keys and values in turn.
    Map(Vec<Rc<Node>>),
}

/// What has been read so far, with aliases counted as if they were written out.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    bytes: usize,
}

/// A node, and what it takes to record it under its anchor once it is whole.
struct Pending {
    node: Node,
    anchor: usize,
    before: Weight,
}

/// The root of the one document in `text`, if there is any.
pub(super) fn read(text: &str) -> Result<Option<Rc<Node>>, Problem> {
    let mut open: Vec<Pending> = Vec::new();
    let mut anchors: HashMap<usize, (Rc<Node>, Weight)> = HashMap::new();
    let mut total = Weight::default();
    let mut root = None;

    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            Problem::at(error.marker().line(), format!("not valid YAML or JSON: {}", error.info()))
        })?;
        let line = span.start.line();
        let before = total;
        let pending = |value, anchor| Pending { node: Node { line, value }, anchor, before };
        let mut finish = |Pending { node, anchor, before }, total: &mut Weight| {
            total.values += 1;
            let node = Rc::new(node);
            if anchor != 0 {
                let (values, bytes) = (total.values - before.values, total.bytes - before.bytes);
                anchors.insert(anchor, (node.clone(), Weight { values, bytes }));
            }
            node
        };
        let node = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => {
                return Err(Problem::at(line, format!("nested more than {MAX_DEPTH} deep")));
            }
            Event::SequenceStart(_, anchor, _) => {
                open.push(pending(Value::List(Vec::new()), anchor));
                continue;
            }
            Event::MappingStart(_, anchor, _) => {
                open.push(pending(Value::Map(Vec::new()), anchor));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(whole) => finish(whole, &mut total),
                None => continue,
            },
            Event::Scalar(text, style, anchor, _) => {
                total.bytes += text.len();
                finish(pending(scalar(&text, style), anchor), &mut total)
            }
            Event::Alias(anchor) => {
                let (node, weight) = anchors
                    .get(&anchor)
                    .ok_or_else(|| Problem::at(line, "an alias refers to a value that holds it"))?;
                total.values += weight.values;
                total.bytes += weight.bytes;
                node.clone()
            }
            _ => continue,
        };
        if total.values > MAX_VALUES || total.bytes > MAX_CATALOG_BYTES {
            return Err(too_large(line));
        }
        match open.last_mut().map(|parent| &mut parent.node.value) {
            Some(Value::List(children) | Value::Map(children)) => children.push(node),
            _ if matches!(node.value, Value::Null) => {}
            _ if root.is_none() => root = Some(node),
            _ => return Err(Problem::at(node.line, "a second YAML document; a catalog is one")),
        }
    }
    Ok(root)
}

fn scalar(text: &str, style: ScalarStyle) -> Value {
    match (style, text) {
        (ScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        _ => Value::Text(text.to_owned()),
    }
}

fn too_large(line: usize) -> Problem {
    let mib = MAX_CATALOG_BYTES >> 20;
    let limits = format!("the limit of {MAX_VALUES} values or {mib} MiB");
    Problem::at(line, format!("with its aliases written out, the catalog is over {limits}"))
}
