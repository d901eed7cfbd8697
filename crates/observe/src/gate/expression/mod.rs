//! Evaluates a gate's CEL expression. It has no I/O.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Deadline, Env, ExecutionError, IdedExpr, Interrupt, Value};
use osupgrade_planner::snapshot::Verdict;
use serde_json::Value as Json;

use super::ObjectGateError as Error;
use super::objects::Object;

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: u16 = 32;
/// For all objects and nodes together.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// The fields of a Node that the snapshot has, so that the Nodes need not be read for them.
const CACHED_NODE_FIELDS: [&str; 2] = ["node.metadata.name", "node.metadata.labels"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the library's own extension fits");
    Arc::new(env)
});

pub(super) struct Expression {
    text: String,
    tree: IdedExpr,
    needs_whole_node: bool,
}

/// The values that an expression sees. They are lent to it, since a copy for each pair of an object
/// and a node would cost more than the evaluation.
struct Variables<'a> {
    object: &'a dyn Val,
    node: Option<&'a dyn Val>,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        match name {
            "object" => Some(CowVal::Borrowed(self.object)),
            "node" => self.node.map(CowVal::Borrowed),
            _ => None,
        }
    }
}

impl Expression {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        if text.chars().count() > MAX_LENGTH {
            return Err(Error::Expression(format!("it is over {MAX_LENGTH} characters long")));
        }
        let parse = |text: &str| ENV.parser().max_recursion_depth(MAX_DEPTH).parse(text);
        let tree = parse(text).map_err(|errors| {
            let first = errors.errors.first();
            let first = first.map(|e| format!("line {}, column {}: {}", e.pos.0, e.pos.1, e.msg));
            Error::Expression(first.unwrap_or_default())
        })?;
        // If `node` is still used once the cached fields are taken out, it is used for something else.
        let rest = CACHED_NODE_FIELDS.iter().fold(text.to_owned(), |t, f| t.replace(f, "cached"));
        let needs_whole_node = parse(&rest).map_or(true, |t| t.references().has_variable("node"));
        Ok(Self { text: text.into(), tree, needs_whole_node })
    }

    pub(super) fn needs_whole_node(&self) -> bool {
        self.needs_whole_node
    }

    pub(super) fn evaluate(
        &self,
        kind: &str,
        objects: &[Object],
        nodes: &[Object],
    ) -> BTreeMap<String, Verdict> {
        self.evaluate_until(kind, objects, nodes, &Deadline::after(TIME_LIMIT))
    }

    /// The nodes that are left when the time is over get an error. Those before them keep their verdict.
    fn evaluate_until(
        &self,
        kind: &str,
        objects: &[Object],
        nodes: &[Object],
        deadline: &dyn Interrupt,
    ) -> BTreeMap<String, Verdict> {
        let verdict = |object: &Object, outcome| match outcome {
            Ok(Value::Bool(true)) => Verdict::True,
            Ok(Value::Bool(false)) => Verdict::False(format!("{kind} {}", object.name)),
            Ok(_) => Verdict::Unknown("the expression's result is not true or false".into()),
            Err(error) => {
                Verdict::Unknown(format!("{kind} {}: {}", object.name, self.explain(error)))
            }
        };
        // What is true or false with no node is so for every node. Only the other objects are
        // evaluated for each node, and in a healthy cluster they are few.
        let mut undecided = Vec::new();
        for object in objects {
            let value = to_val(object);
            match self.run(&Variables { object: &*value, node: None }, deadline) {
                Ok(Value::Bool(true)) => {}
                Err(error) if error != ExecutionError::Interrupted => {
                    undecided.push((object, value))
                }
                outcome => {
                    let verdict = verdict(object, outcome);
                    return nodes.iter().map(|node| (node.name.clone(), verdict.clone())).collect();
                }
            }
        }
        let of_node = |node: &Object| {
            let node = (!undecided.is_empty()).then(|| to_val(node));
            let mut verdicts = undecided.iter().map(|(object, value)| {
                let variables = Variables { object: &**value, node: node.as_deref() };
                verdict(object, self.run(&variables, deadline))
            });
            verdicts.find(|verdict| *verdict != Verdict::True).unwrap_or(Verdict::True)
        };
        nodes.iter().map(|node| (node.name.clone(), of_node(node))).collect()
    }

    fn run(
        &self,
        variables: &Variables<'_>,
        deadline: &dyn Interrupt,
    ) -> Result<Value, ExecutionError> {
        if deadline.is_interrupted() {
            return Err(ExecutionError::Interrupted);
        }
        let mut context = Context::with_env(Arc::clone(&ENV));
        context.set_variable_resolver(variables);
        context.set_interrupt(deadline);
        context.resolve(&self.tree)
    }

    /// The library's messages quote values, and whoever reads the status may have no right to read
    /// the object. These quote only the expression.
    fn explain(&self, error: ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(key) if self.text.contains(key.as_str()) => {
                format!("the field {key} is missing; if it may be, test for it with has()")
            }
            ExecutionError::NoSuchKey(_) => "a key that the expression computes is missing".into(),
            ExecutionError::UndeclaredReference(name) => {
                format!("{name} is no function or variable; the variables are object and node")
            }
            ExecutionError::NoSuchOverload(types) => types.to_string(),
            ExecutionError::FunctionError { function, .. } => {
                format!("{function}() cannot take the value that it was given")
            }
            ExecutionError::IndexOutOfBounds(_) => "an index is past the end of its list".into(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "the expression divides by zero".into()
            }
            ExecutionError::Overflow(..) => "a number overflows".into(),
            ExecutionError::Interrupted => format!("the expression took more than {TIME_LIMIT:?}"),
            _ => "the expression uses a value of the wrong type".into(),
        }
    }
}

fn to_val(object: &Object) -> Box<dyn Val> {
    let value = to_cel(serde_json::from_str(&object.json).unwrap_or_default());
    value.try_into().expect("CEL has a type for every JSON value")
}

/// A whole number becomes an `int`, as in Kubernetes. The library would make it a `uint`, from which
/// `1` cannot be subtracted.
fn to_cel(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(value),
        Json::Number(number) => match number.as_i64() {
            Some(whole) => Value::Int(whole),
            None => Value::Float(number.as_f64().unwrap_or(f64::NAN)),
        },
        Json::String(text) => text.into(),
        Json::Array(items) => Vec::from_iter(items.into_iter().map(to_cel)).into(),
        Json::Object(fields) => {
            let fields = fields.into_iter().map(|(key, value)| (key, to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests;
