//! What the controller and the agents asked of the API server, from its audit log.

use serde_json::{Value, json};

use super::Account;

/// One request by the controller or an agent.
#[derive(Clone, Debug)]
pub struct Call {
    pub account: Account,
    /// The node that an agent's token is bound to.
    pub node: Option<String>,
    pub verb: String,
    /// With any subresource: `osupgrades/status`, `pods/eviction`.
    pub resource: String,
    pub name: String,
    pub code: u16,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "users": Account::ALL.map(Account::user)}],
    })
}

pub(super) fn parse(line: &str) -> Option<Call> {
    let entry: Value = serde_json::from_str(line).ok()?;
    let text = |pointer| entry.pointer(pointer).and_then(Value::as_str);
    let (verb, code) = (text("/verb")?, entry.pointer("/responseStatus/code")?.as_u64()?);
    // A watch is logged as it starts, and again as it ends.
    if verb == "watch" && code == 200 && text("/stage")? != "ResponseStarted" {
        return None;
    }
    let resource = match (text("/objectRef/resource"), text("/objectRef/subresource")) {
        (Some(resource), Some(subresource)) => format!("{resource}/{subresource}"),
        (Some(resource), None) => resource.to_owned(),
        (None, _) => text("/requestURI")?.to_owned(),
    };
    let user = text("/user/username")?;
    Some(Call {
        account: Account::ALL.into_iter().find(|account| account.user() == user)?,
        node: text("/user/extra/authentication.kubernetes.io~1node-name/0").map(str::to_owned),
        verb: verb.to_owned(),
        resource,
        name: text("/objectRef/name").unwrap_or_default().to_owned(),
        code: code.try_into().ok()?,
    })
}
