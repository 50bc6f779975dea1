//! What the webhook has yet to tell: the difference between the fleet's records and its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::operator::{IncidentSummary, RolloutReport, printable};

/// Older news is dropped, as when a webhook is set again after months without one.
const STALE_MILLIS: u64 = 24 * 3600 * 1000;

/// What has been told of each incident and rollout on record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Told {
    /// Whether its verdict has been.
    incidents: BTreeMap<String, bool>,
    /// Its state and its tracks' stages, and how many events that has taken.
    rollouts: BTreeMap<String, (String, u32)>,
}

pub(super) struct Records {
    /// Both are newest first.
    pub incidents: Vec<IncidentSummary>,
    pub rollouts: Vec<RolloutReport>,
}

pub(super) struct News {
    pub body: Value,
    unix_millis: u64,
}

impl Told {
    /// For a webhook that starts now.
    pub fn everything(records: &Records) -> Self {
        let mut told = Self::default();
        while told.take_any(records).is_some() {}
        told
    }

    /// The next event, which from now on counts as told.
    pub fn take(&mut self, records: &Records, now_millis: u64) -> Option<News> {
        let on_record: BTreeSet<_> = records.incidents.iter().map(|it| &it.id).collect();
        self.incidents.retain(|id, _| on_record.contains(id));
        self.rollouts.retain(|id, _| records.rollouts.iter().any(|it| it.id.to_string() == *id));
        std::iter::from_fn(|| self.take_any(records))
            .find(|news| now_millis.saturating_sub(news.unix_millis) < STALE_MILLIS)
    }

    fn take_any(&mut self, records: &Records) -> Option<News> {
        (records.incidents.iter().rev().find_map(|it| self.take_incident(it)))
            .or_else(|| records.rollouts.iter().rev().find_map(|it| self.take_rollout(it)))
    }

    fn take_incident(&mut self, incident: &IncidentSummary) -> Option<News> {
        let IncidentSummary { id, node, model, fault, verdict, kernel, action, .. } = incident;
        let (turn, what) = match (self.incidents.get(id), verdict) {
            (None, _) => ("opened", format!("{fault} on {node}, serving {model}.")),
            (Some(false), Some(verdict)) => {
                let kernel = kernel.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
                let action = action.as_ref().map(|it| format!(" To do: {it}")).unwrap_or_default();
                ("closed", format!("{fault} on {node} has the verdict {verdict}{kernel}.{action}"))
            }
            _ => return None,
        };
        self.incidents.insert(id.clone(), turn == "closed");
        let drill = if incident.drill { " (a drill)" } else { "" };
        let body = json!({
            "id": format!("incident-{id}-{turn}"),
            "event": format!("incident.{turn}"),
            "text": for_chat(&format!("Lazaret incident {id}{drill}: {what}")),
            "incident": incident,
        });
        Some(News { body, unix_millis: incident.opened_unix_millis })
    }

    fn take_rollout(&mut self, rollout: &RolloutReport) -> Option<News> {
        let RolloutReport { id, kernel, on, state, tracks, timeline, .. } = rollout;
        let stages = tracks.iter().map(|track| format!(" {}/{}", track.state, track.stage));
        let position = state.clone() + &stages.collect::<String>();
        let (told, events) = self.rollouts.entry(id.to_string()).or_default();
        if *told == position {
            return None;
        }
        (*told, *events) = (position, *events + 1);
        let (setting, last) = (if *on { "on" } else { "off" }, timeline.last());
        let (words, what) = (state.replace('_', " "), last.map_or("", |moment| &moment.what));
        let body = json!({
            "id": format!("rollout-{id}-{}-{events}", rollout.started_unix_millis),
            "event": format!("rollout.{state}"),
            "text": for_chat(&format!("Lazaret rollout {id} of {kernel}={setting} is {words}: {what}")),
            "rollout": rollout,
        });
        let unix_millis = last.map_or(rollout.started_unix_millis, |moment| moment.unix_millis);
        Some(News { body, unix_millis })
    }
}

/// Slack reads what is in angle brackets as a link, or as a call to a whole channel.
fn for_chat(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn incident(id: &str, opened_unix_millis: u64, verdict: Option<&str>) -> IncidentSummary {
        let record = json!({
            "id": id, "node": "a", "model": "<!channel>", "fault": "nan", "verdict": verdict,
            "opened_unix_millis": opened_unix_millis, "drill": false,
        });
        serde_json::from_value(record).unwrap()
    }

    fn records<const N: usize>(incidents: [IncidentSummary; N]) -> Records {
        Records { incidents: incidents.into(), rollouts: Vec::new() }
    }

    fn drain(told: &mut Told, records: &Records, now: u64, field: &str) -> Vec<Value> {
        std::iter::from_fn(|| told.take(records, now)).map(|it| it.body[field].clone()).collect()
    }

    #[test]
    fn history_is_no_news_and_each_turn_of_an_incident_is_told_once_in_order() {
        let mut told =
            Told::everything(&records([incident("b", 2, None), incident("a", 1, Some("node"))]));
        let now = records([incident("c", 3, Some("kernel")), incident("b", 2, Some("node"))]);
        let expected = ["incident-b-closed", "incident-c-opened", "incident-c-closed"];
        assert_eq!(drain(&mut told, &now, 4, "id"), expected);
        assert_eq!(told, Told::everything(&now));
    }

    #[test]
    fn news_a_day_old_is_dropped_and_a_models_name_calls_no_channel() {
        let now = records([incident("b", 2, None), incident("a", 1, None)]);
        let texts = drain(&mut Told::default(), &now, STALE_MILLIS + 1, "text");
        assert_eq!(texts, ["Lazaret incident b: nan on a, serving &lt;!channel&gt;."]);
    }
}
