//! Label selectors as `kubectl -l` takes them.

use osupgrade_api::{LabelOperator, LabelRequirement, LabelSelector};

pub(crate) fn parse(text: &str) -> Result<LabelSelector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    let requirement = |term: &str| {
        requirement(term.trim()).ok_or_else(|| {
            format!(
                "cannot read {term:?}; expected key=value, key!=value, key, !key or `key in (a,b)`"
            )
        })
    };
    let match_expressions = terms.map(requirement).collect::<Result<_, _>>()?;
    Ok(LabelSelector { match_expressions, ..Default::default() })
}

fn requirement(term: &str) -> Option<LabelRequirement> {
    let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
        let values = set.strip_suffix(')')?.split(',').collect();
        match head.trim_end().split_once(' ').map(|(key, word)| (key, word.trim()))? {
            (key, "in") => (key, LabelOperator::In, values),
            (key, "notin") => (key, LabelOperator::NotIn, values),
            _ => return None,
        }
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, LabelOperator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, LabelOperator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, LabelOperator::DoesNotExist, Vec::new())
    } else {
        (term, LabelOperator::Exists, Vec::new())
    };
    let word = |text: &str| {
        let valid = text.trim().chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        valid.then(|| text.trim().to_owned())
    };
    let values = values.into_iter().map(word).collect::<Option<_>>()?;
    Some(LabelRequirement { key: word(key).filter(|key| !key.is_empty())?, operator, values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_mean_what_they_mean_to_kubectl() {
        let labels =
            [("disk".into(), "ssd".into()), ("example.com/rack".into(), "a".into())].into();
        for (text, selected) in [
            ("disk=ssd", true),
            ("disk==ssd, example.com/rack in (a, b), !gpu", true),
            ("disk!=ssd", false),
            ("disk notin (hdd,tape),gpu", false),
        ] {
            assert_eq!(parse(text).unwrap().matches(&labels), selected, "{text}");
        }
    }

    #[test]
    fn an_empty_or_mistyped_selector_does_not_select_all() {
        for text in ["", "disk: ssd", "=ssd", "disk in (a", "disk=ssd,", "disk is (a)"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
