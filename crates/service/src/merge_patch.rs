//! JSON merge patches, as in RFC 7386.

use serde_json::{Map, Value};

/// The patch that turns `before` into `after`. It names only what differs, so it leaves alone the
/// fields that a later release has added to the stored object.
pub fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (before, after) else { return after.clone() };
    let changed = old.keys().chain(new.keys()).filter(|key| before[key] != after[key]);
    Map::from_iter(changed.map(|key| (key.clone(), difference(&before[key], &after[key])))).into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_clears_what_is_gone_at_any_depth_and_replaces_lists_whole() {
        let old =
            json!({"same": 1, "hold": "Reboot", "image": {"url": "a", "size": 1}, "list": [1, 2]});
        let new = json!({"same": 1, "image": {"url": "b"}, "list": [1], "abort": {"reason": "X"}});
        assert_eq!(
            difference(&old, &new),
            json!({"hold": null, "image": {"url": "b", "size": null}, "list": [1], "abort": {"reason": "X"}})
        );
    }
}
