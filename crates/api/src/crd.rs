use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;

use crate::{OSNode, OSNodeStatus, OSUpgrade, OSUpgradeProgress};

/// What the name of a group, freeze, gate or check may look like.
pub(crate) const NAME_PATTERN: &str = "^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$";

/// The definitions of all kinds, ready to apply: OSUpgrade, OSUpgradeProgress and OSNode.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![OSUpgrade::crd(), OSUpgradeProgress::crd(), OSNode::crd()];
    for schema in crds.iter_mut().flat_map(schemas) {
        walk(schema, tidy);
        walk(schema, crate::selector::keep_blanks);
        walk(schema, crate::upgrade::check::shorten_selector);
        // A default would put words in the mouth of the status's writer.
        status(schema).into_iter().for_each(|status| walk(status, |field| field.default = None));
    }
    // kstatus reads an object without a status as done.
    for status in schemas(&mut crds[0]).filter_map(status) {
        status.default = Some(JSON(serde_json::json!({"observedGeneration": -1})));
    }
    for status in schemas(&mut crds[2]).filter_map(status) {
        walk(status, limit_text);
    }
    crds
}

/// Gives a limit to each text that has none. Those of a condition come from k8s-openapi without one.
fn limit_text(schema: &mut JSONSchemaProps) {
    if schema.type_.as_deref() == Some("string") && schema.enum_.is_none() {
        schema.max_length.get_or_insert(OSNodeStatus::MAX_MESSAGE as i64);
    }
}

fn status(root: &mut JSONSchemaProps) -> Option<&mut JSONSchemaProps> {
    root.properties.as_mut()?.get_mut("status")
}

fn walk(schema: &mut JSONSchemaProps, visit: fn(&mut JSONSchemaProps)) {
    visit(schema);
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &mut schema.items {
        walk(items, visit);
    }
    for field in schema.properties.iter_mut().flat_map(|fields| fields.values_mut()) {
        walk(field, visit);
    }
}

fn schemas(crd: &mut CustomResourceDefinition) -> impl Iterator<Item = &mut JSONSchemaProps> {
    crd.spec.versions.iter_mut().filter_map(|v| v.schema.as_mut()?.open_api_v3_schema.as_mut())
}

/// Undoes what comes from Rust and not from the API: line breaks in comments, `null` for an absent
/// field (the server drops a `null` where it is not allowed), and integer formats that it warns of.
fn tidy(schema: &mut JSONSchemaProps) {
    schema.nullable = None;
    if let Some(description) = &mut schema.description {
        *description = description.split_whitespace().collect::<Vec<_>>().join(" ");
    }
    if schema.format.as_deref().is_some_and(|format| format.starts_with("uint")) {
        schema.format = Some("int64".into());
    }
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn undescribed(schema: &JSONSchemaProps, path: &str, found: &mut Vec<String>) {
        if let Some(JSONSchemaPropsOrArray::Schema(items)) = &schema.items {
            undescribed(items, path, found);
        }
        for (name, field) in schema.properties.iter().flatten() {
            let path = format!("{path}.{name}");
            if field.description.is_none() {
                found.push(path.clone());
            }
            undescribed(field, &path, found);
        }
    }

    #[test]
    fn every_field_has_a_description() {
        let mut found = Vec::new();
        for schema in crds().iter_mut().flat_map(schemas) {
            undescribed(schema, "", &mut found);
        }
        assert_eq!(found, Vec::<String>::new());
    }
}
