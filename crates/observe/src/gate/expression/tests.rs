use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::*;

fn objects(all: &[Json]) -> Vec<Object> {
    let object = |(index, json): (usize, &Json)| Object {
        name: format!("ns/{index}"),
        json: json.to_string(),
    };
    all.iter().enumerate().map(object).collect()
}

fn nodes(names: &[&str]) -> Vec<Object> {
    let json = |name| json!({"metadata": {"name": name, "labels": {"rack": "r1"}}}).to_string();
    names.iter().map(|name| Object { name: (*name).into(), json: json(name) }).collect()
}

/// The verdicts for the nodes a and b, if the time is over once it has been looked at `steps` times.
fn verdicts_within(steps: usize, text: &str, all: &[Json]) -> Vec<Verdict> {
    let taken = AtomicUsize::new(0);
    let deadline = || taken.fetch_add(1, Ordering::Relaxed) >= steps;
    let expression = Expression::parse(text).unwrap();
    let verdicts = expression.evaluate_until("Db", &objects(all), &nodes(&["a", "b"]), &deadline);
    verdicts.into_values().collect()
}

fn verdicts(text: &str, all: &[Json]) -> Vec<Verdict> {
    verdicts_within(1000, text, all)
}

fn error(text: &str, object: Json) -> String {
    match verdicts(text, &[object]).remove(0) {
        Verdict::Unknown(error) => error,
        other => panic!("{text} gives {other:?}"),
    }
}

#[test]
fn expressions_read_objects_as_in_kubernetes() {
    let status = json!({"ready": 2, "load": 0.5, "at": "2027-01-01T00:00:00Z", "phase": "Up"});
    let object = json!({"spec": {"replicas": 3}, "status": status, "list": [{"type": "Ready"}]});
    for text in [
        "object.status.ready >= object.spec.replicas - 1",
        "object.status.load < 1 && !has(object.status.error)",
        "object.?status.?error.orValue('') == ''",
        "object.list.exists(c, c.type.matches('^Rea'))",
        "object.status.phase.lowerAscii() == 'up'\n  && node.metadata.labels['rack'] == 'r1'\n",
        "timestamp(object.status.at) + duration('1h') > timestamp(object.status.at)",
    ] {
        assert_eq!(
            verdicts(text, std::slice::from_ref(&object)),
            [Verdict::True, Verdict::True],
            "{text}"
        );
    }
}

#[test]
fn every_object_must_pass_and_each_node_has_its_own_verdict() {
    let all = [json!({"ok": true, "on": "a"}), json!({"ok": false, "on": "b"})];
    let second = || Verdict::False("Db ns/1".into());
    assert_eq!(verdicts("object.ok", &all), [second(), second()]);
    for text in [
        "object.ok || object.on != node.metadata.name",
        "object.on != node.metadata.name || object.ok",
        "object.ok || object.on != node.?metadata.?name.orValue('')",
        "object.ok || !has(node.metadata) || [node].all(n, n.metadata.name != object.on)",
    ] {
        assert_eq!(verdicts(text, &all), [Verdict::True, second()], "{text}");
    }
}

#[test]
fn an_error_says_what_is_wrong() {
    for (text, expected) in [
        ("object.status.health == 'OK'", "Db ns/0: the field health is missing"),
        ("self.status == 1", "self is no function or variable"),
        ("object.status.isFine()", "isFine"),
        ("object.status", "result is not true or false"),
        ("object.status > 1", "no matching overload"),
    ] {
        let error = error(text, json!({"status": {}}));
        assert!(error.contains(expected), "{text}: {error}");
    }
    let refusal = |text: &str| Expression::parse(text).map(drop).unwrap_err().to_string();
    assert!(refusal("object.a ==").contains("line 1, column 12"), "{}", refusal("object.a =="));
    assert!(refusal(&" ".repeat(4097)).contains("over 4096 characters"));
}

#[test]
fn no_error_quotes_the_object() {
    for text in [
        "object.text",
        "{'a': true}[object.text]",
        "int(object.text) > 0",
        "timestamp(object.text) > timestamp(0)",
        "duration(object.text) > duration('1s')",
        "'a'.matches(object.text)",
        "object.text + 1 > 0",
        "object.text < 1",
        "[true][object.number]",
        "object.number / 0 == 1",
        "object.number * 9223372036854775807 > 0",
        "{object.text: 1, object.text: 2}.size() == 1",
        "object.text.all(x, x)",
    ] {
        let error = error(text, json!({"text": "hunter(", "number": 4711}));
        assert!(!error.contains("hunter") && !error.contains("4711"), "{text}: {error}");
    }
}

#[test]
fn a_long_loop_is_cut_off_and_does_not_pass() {
    let text = "object.all(a, object.all(b, object.all(c, object.all(d, true)))) || true";
    assert!(error(text, json!(vec![0; 1000])).contains("took more than 2s"));
}

#[test]
fn when_the_time_runs_out_the_first_nodes_keep_their_verdict() {
    let verdicts = verdicts_within(2, "node.metadata.name != ''", &[json!({})]);
    assert!(matches!(verdicts[..], [Verdict::True, Verdict::Unknown(_)]), "{verdicts:?}");
}

#[test]
fn an_object_that_passes_for_any_node_is_evaluated_once() {
    let text = "object.ok || object.on != node.metadata.name";
    assert_eq!(verdicts_within(1, text, &[json!({"ok": true})]), [Verdict::True, Verdict::True]);
}

#[test]
fn nodes_are_read_only_for_more_than_their_name_and_labels() {
    for (text, is_read) in [
        ("object.node == 'node'", false),
        ("node.metadata.name in object.data || 'node-role' in node.metadata.labels", false),
        ("has(node.metadata.annotations)", true),
        ("node.metadata.name != '' && node.status.nodeInfo.architecture == 'arm64'", true),
        ("[node].all(n, has(n.spec.taints))", true),
    ] {
        assert_eq!(Expression::parse(text).unwrap().needs_whole_node(), is_read, "{text}");
    }
}
