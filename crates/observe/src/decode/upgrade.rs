use kube::api::ObjectMeta;
use osupgrade_api::{LabelOperator, LabelRequirement, LabelSelector, OSUpgrade, OSUpgradeSpec};
use osupgrade_planner::snapshot::Upgrade;
use serde::Deserialize;
use serde_json::Value;

/// An OSUpgrade with its spec still as JSON, so that one which cannot be decoded can get a status.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = OSUpgrade)]
pub struct UpgradeObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<UpgradeObject> for Upgrade {
    fn from(UpgradeObject { metadata, spec, status }: UpgradeObject) -> Self {
        let (spec, undecodable) = match serde_path_to_error::deserialize(&spec) {
            Ok(spec) => (spec, None),
            Err(error) => (claim_to_nodes(&spec), Some(format!("spec.{error}"))),
        };
        let status = serde_json::from_value(status).ok();
        Self { undecodable, ..OSUpgrade { metadata, spec, status }.into() }
    }
}

/// The two fields that say which nodes an OSUpgrade owns. If the selector is what cannot be decoded,
/// there is no telling which nodes it meant, and it selects none.
fn claim_to_nodes(spec: &Value) -> OSUpgradeSpec {
    let in_no_values = LabelRequirement { operator: LabelOperator::In, ..Default::default() };
    let none = LabelSelector { match_expressions: vec![in_no_values], ..Default::default() };
    OSUpgradeSpec {
        node_selector: Deserialize::deserialize(&spec["nodeSelector"]).unwrap_or(Some(none)),
        priority: Deserialize::deserialize(&spec["priority"]).unwrap_or_default(),
        ..OSUpgradeSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use osupgrade_planner::owners;
    use serde_json::json;

    use super::*;

    fn decode(spec: Value) -> Upgrade {
        serde_json::from_value::<UpgradeObject>(json!({"metadata": {}, "spec": spec}))
            .unwrap()
            .into()
    }

    #[test]
    fn a_spec_that_cannot_be_decoded_names_the_field_and_keeps_its_nodes() {
        let selector = json!({"matchLabels": {"site": "north"}});
        let drain = json!({"onTimeout": "FromALaterRelease"});
        let upgrade = decode(
            json!({"catalog": {}, "priority": 100, "nodeSelector": selector, "drain": drain}),
        );

        assert!(upgrade.undecodable.unwrap().starts_with("spec.drain.onTimeout: unknown variant"));
        assert_eq!((upgrade.spec.priority, json!(upgrade.spec.node_selector)), (100, selector));
    }

    #[test]
    fn a_selector_that_cannot_be_decoded_takes_no_node_from_another_upgrade() {
        let upgrade = decode(json!({"catalog": {}, "nodeSelector": {"disk": "ssd"}}));
        assert!(upgrade.undecodable.is_some());
        assert!(owners([("broken", &upgrade.spec)], &Default::default()).is_empty());
    }
}
