//! Evaluates gates. That can be slow, so the controller does it in the background.

mod credentials;
mod expression;
mod objects;
mod prometheus;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use osupgrade_api::GateObject;
use osupgrade_planner::snapshot::{ClusterSnapshot, ObjectAnswer, ObjectQuery, Verdict};
use osupgrade_service::CallError;
pub use prometheus::Prometheus;
use serde_json::json;
use tokio::time::Instant;

use self::expression::Expression;
use self::objects::Object;

/// An answer that took longer than this is about objects as they no longer are.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The parser and the interpreter recurse once for each level of an expression.
const STACK_BYTES: usize = 16 << 20;

/// Why a gate on objects cannot be evaluated for any node. None of these quotes an object.
#[derive(Debug, thiserror::Error)]
pub enum ObjectGateError {
    #[error("a gate may not read Secrets")]
    Secret,
    #[error("object.{field} is not valid: {value:?}")]
    Invalid { field: &'static str, value: String },
    #[error(
        "the cluster has no kind {kind} in {api_version}; check the spelling, or install its CRD"
    )]
    NoSuchKind { api_version: String, kind: String },
    #[error("a {0} is in a namespace, so object.name needs object.namespace")]
    NeedsNamespace(String),
    #[error("a {0} is in no namespace, so leave object.namespace out")]
    HasNoNamespace(String),
    #[error(
        "the controller may not {verb} {resource}; add {{apiGroups: [{group:?}], resources: \
         [{resource}]}} to the chart's gates.readRules"
    )]
    Forbidden { verb: &'static str, group: String, resource: String },
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("no {0} matches")]
    NoMatch(String),
    #[error("the objects of the kind {0} are over 16 MiB in all; give a namespace or a selector")]
    TooLarge(String),
    #[error("cannot read {what}: {cause}")]
    Call { what: String, cause: CallError },
    #[error("reading and evaluating took more than {TIMEOUT:?}")]
    TimedOut,
    #[error("the expression is not valid: {0}")]
    Expression(String),
    #[error("the CEL interpreter failed on this expression")]
    Interpreter,
}

/// A gate's question, with all that it needs from the snapshot.
pub struct ObjectGate {
    query: ObjectQuery,
    /// Only their names and labels.
    nodes: Vec<Object>,
}

impl ObjectGate {
    pub fn new(cluster: &ClusterSnapshot, query: ObjectQuery, nodes: &[String]) -> Self {
        let nodes = nodes.iter().filter_map(|name| cluster.nodes.get(name)).map(|node| {
            let json = json!({"metadata": {"name": node.name, "labels": node.labels}});
            Object { name: node.name.clone(), json: json.to_string() }
        });
        Self { query, nodes: nodes.collect() }
    }

    /// Reads the objects once, and evaluates the expression for each node. `explain` words an error.
    pub async fn ask(
        self,
        client: &Client,
        explain: fn(ObjectGateError) -> String,
    ) -> ObjectAnswer {
        let (asked, started) = (Timestamp::now(), Instant::now());
        // This is no timeout around the work: a thread cannot be stopped, and if the gate were asked
        // again meanwhile, such threads would pile up.
        let verdicts = match self.evaluate(client).await {
            Ok(_) if started.elapsed() > TIMEOUT => Err(ObjectGateError::TimedOut),
            verdicts => verdicts,
        };
        ObjectAnswer { asked, answered: Timestamp::now(), verdicts: verdicts.map_err(explain) }
    }

    async fn evaluate(self, client: &Client) -> Result<BTreeMap<String, Verdict>, ObjectGateError> {
        let Self { query: ObjectQuery { object, expression, .. }, mut nodes } = self;
        let expression = on_own_thread(move || Expression::parse(&expression)).await??;
        let objects = objects::read(client, &object).await?;
        if expression.needs_whole_node() {
            nodes = objects::whole_nodes(client, nodes).await?;
        }
        let GateObject { kind, .. } = object;
        on_own_thread(move || expression.evaluate(&kind, &objects, &nodes)).await
    }
}

/// Neither a long run nor a panic of `work` disturbs the async threads.
async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ObjectGateError> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().name("gate".into()).stack_size(STACK_BYTES);
    thread.spawn(move || drop(sender.send(work()))).map_err(|_| ObjectGateError::Interpreter)?;
    receiver.await.map_err(|_| ObjectGateError::Interpreter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_of_that_gate() {
        let outcome = on_own_thread::<()>(|| panic!("a bug in the interpreter")).await;
        assert!(matches!(outcome, Err(ObjectGateError::Interpreter)));
    }

    #[tokio::test]
    async fn deep_nesting_is_refused_and_overflows_no_stack() {
        for text in [
            format!("{}true{}", "(".repeat(2000), ")".repeat(2000)),
            format!("{}1{} == []", "[".repeat(2000), "]".repeat(2000)),
            format!("object{}", ".a".repeat(2000)),
            format!("1{} > 0", "+1".repeat(2000)),
            format!("{}true", "true?true:".repeat(400)),
        ] {
            let parsed = on_own_thread(move || Expression::parse(&text).map(drop)).await.unwrap();
            let error = parsed.unwrap_err().to_string();
            assert!(error.to_lowercase().contains("recursion"), "{error}");
        }
    }
}
