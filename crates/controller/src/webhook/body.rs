//! What a webhook receives: the facts, and a `text` for Slack and Mattermost to show.

use osupgrade_api::UpgradePhase;
use osupgrade_planner::status::notifications::{Milestone, Notification};
use serde_json::{Value, json};

pub(super) fn json(notification: &Notification, cluster: Option<&str>) -> Value {
    let mut body = json!(notification);
    body["text"] = text(notification, cluster).into();
    // Slack would otherwise fetch a URL that a message quotes, to show a preview of it.
    (body["unfurl_links"], body["unfurl_media"]) = (false.into(), false.into());
    if let Some(cluster) = cluster {
        body["cluster"] = cluster.into();
    }
    body
}

fn text(notification: &Notification, cluster: Option<&str>) -> String {
    let Notification { milestone, upgrade, version, message, nodes, urgent_reason, .. } =
        notification;
    let mut text = format!("OSUpgrade {}", quote(upgrade));
    if let Some(cluster) = cluster {
        text += &format!(" in {}", quote(cluster));
    }
    let target = if version.is_empty() { "its channel".into() } else { quote(version) };
    let done = format!("{}/{} nodes done", nodes.done, nodes.configured);
    text += &match milestone {
        Milestone::Started if notification.phase == Some(UpgradePhase::Paused) => {
            format!(" will roll out {target} once it is resumed.")
        }
        Milestone::Started => format!(" has started to roll out {target}."),
        Milestone::ApprovalRequired { group } => format!(
            " needs approval of {target} for group {}, with {done}. To give it, run {}.",
            quote(group),
            quote(&format!("kubectl osupgrade approve {upgrade} --group {group}"))
        ),
        Milestone::Halted => {
            format!(" has halted on its way to {target}, with {done}: {}.", quote(message))
        }
        Milestone::Completed => format!(" has completed {target}, with {done}."),
    };
    if !urgent_reason.is_empty() {
        text += &format!(" Urgent: {}.", quote(urgent_reason));
    }
    text
}

/// Someone else's text, as a code span. That is the one way of quoting that both products have:
/// Slack has no backslash escapes, and Mattermost cannot be told to ignore Markdown or `@channel`.
///
/// Both turn `<!channel>` and `<url|label>` into a mention and a link even in a code span, so the
/// brackets are escaped as Slack asks. A backtick or a line break would end the span.
fn quote(text: &str) -> String {
    let line = Vec::from_iter(text.split_whitespace()).join(" ").replace('`', "'");
    format!("`{}`", line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

#[cfg(test)]
pub(super) mod tests {
    use osupgrade_api::NodeCounts;

    use super::*;

    pub(crate) fn about(milestone: Milestone) -> Notification {
        Notification {
            milestone,
            upgrade: "fleet".into(),
            version: "v2".into(),
            phase: Some(UpgradePhase::Waiting),
            reason: "ApprovalRequired".into(),
            message: "group eu needs approval".into(),
            nodes: NodeCounts { configured: 5, done: 1, ..NodeCounts::default() },
            urgent_reason: String::new(),
        }
    }

    #[test]
    fn the_body_has_the_facts_and_a_sentence() {
        let notification = about(Milestone::ApprovalRequired { group: "eu".into() });
        assert_eq!(
            json(&notification, Some("north")),
            json!({
                "event": "ApprovalRequired",
                "group": "eu",
                "cluster": "north",
                "upgrade": "fleet",
                "version": "v2",
                "phase": "Waiting",
                "reason": "ApprovalRequired",
                "message": "group eu needs approval",
                "nodes": notification.nodes,
                "text": "OSUpgrade `fleet` in `north` needs approval of `v2` for group `eu`, with 1/5 \
                    nodes done. To give it, run `kubectl osupgrade approve fleet --group eu`.",
                "unfurl_links": false,
                "unfurl_media": false,
            })
        );
    }

    #[test]
    fn a_paused_rollout_is_not_said_to_have_started() {
        let paused =
            Notification { phase: Some(UpgradePhase::Paused), ..about(Milestone::Started) };
        assert_eq!(text(&paused, None), "OSUpgrade `fleet` will roll out `v2` once it is resumed.");
    }

    #[test]
    fn what_people_wrote_cannot_mention_link_or_format() {
        let written = "` @channel <!here> <https://a.test|b>\n\n# [c](https://a.test) *d* &lt; ```";
        let quoted = "`' @channel &lt;!here&gt; &lt;https://a.test|b&gt; # [c](https://a.test) *d* &amp;lt; '''`";
        let (message, urgent_reason) = (written.into(), written.into());
        let body = json(
            &Notification { message, urgent_reason, ..about(Milestone::Halted) },
            Some(written),
        );
        assert_eq!(
            body["text"],
            format!(
                "OSUpgrade `fleet` in {quoted} has halted on its way to `v2`, with 1/5 nodes done: \
                 {quoted}. Urgent: {quoted}."
            )
        );
        assert_eq!(body["urgentReason"], written);
    }
}
