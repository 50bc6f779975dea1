//! The incidents that nodes have reported, and how much of each is in the store.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use lazaret_fleet::{Closing, DeviceClass, NodeName, Verdict, Vote};
use lazaret_proto as proto;
use lazaret_proto::Incident;
use lazaret_store::{Edit, StoreError, View};

use crate::operator::{ExperimentReport, IncidentReport, IncidentSummary, MomentReport};

pub(super) const INCIDENTS: &str = "incidents/";
const MOST_INCIDENTS: usize = 500;

#[derive(Default)]
pub(super) struct Archive {
    files: BTreeMap<String, File>,
    arrivals: u64,
}

struct File {
    /// Once the store has this revision, the lists of requests, which are most of it, are there alone.
    report: Arc<IncidentReport>,
    stored_revision: Option<u64>,
    arrival: u64,
}

/// What a report added to the archive.
pub(super) enum News {
    Progress,
    Closed(Closing),
}

/// Incidents that have just got their verdicts.
type Closed = Vec<(NodeName, Closing)>;

impl Archive {
    /// `None` if the report is a repeat, or out of date.
    pub fn file(
        &mut self,
        node: &NodeName,
        version: &str,
        model: &str,
        incident: &Incident,
    ) -> Option<News> {
        let known = self.get(&incident.id);
        let is_news = known.is_none_or(|it| is_behind(it, node.as_str(), incident.revision));
        // While the store is out of reach, the nodes keep the rest and report them again.
        let is_full = self.files.len() >= 2 * MOST_INCIDENTS && known.is_none();
        if !IncidentSummary::is_id(&incident.id) || !is_news || is_full {
            return None;
        }
        let closing = self.insert(report(node, version, model, incident));
        Some(closing.map_or(News::Progress, |(_, closing)| News::Closed(closing)))
    }

    /// Takes in what has been stored since `before`. A node forgets a closed incident as soon as any
    /// coordinator has stored it, so this may be the first that this one hears of a verdict.
    pub fn adopt(&mut self, before: &View, view: &View) -> (Closed, Result<(), StoreError>) {
        let (mut closed, mut outcome) = (Vec::new(), Ok(()));
        for (key, _) in view.keys(INCIDENTS).filter(|(key, at)| before.revision(key) != Some(*at)) {
            match view.get(key) {
                Ok(stored) => closed.extend(stored.and_then(|it| self.adopt_one(it, before))),
                Err(error) => outcome = Err(error),
            }
        }
        self.files.retain(|id, file| {
            let is_gone = view.revision(&key(id)).is_none();
            file.stored_revision.take_if(|_| is_gone) != Some(file.report.revision)
        });
        (closed, outcome)
    }

    /// It may lack its lists of requests.
    pub fn get(&self, id: &str) -> Option<&IncidentReport> {
        self.files.get(id).map(|file| &*file.report)
    }

    /// With its lists of requests. `view` is the one that was adopted last.
    pub fn whole(&self, id: &str, view: &View) -> Option<IncidentReport> {
        let File { report, stored_revision, .. } = self.files.get(id)?;
        let stored =
            (*stored_revision == Some(report.revision)).then(|| view.get(&key(id)).ok()?);
        stored.flatten().or_else(|| Some(IncidentReport::clone(report)))
    }

    /// Newest first.
    pub fn summaries(&self) -> Vec<IncidentSummary> {
        let mut all: Vec<_> = self.files.values().map(|file| file.report.summary.clone()).collect();
        all.sort_by_key(|summary| Reverse(summary.opened_unix_millis));
        all
    }

    pub fn stored(&self, id: &str) -> Option<u64> {
        self.files.get(id)?.stored_revision
    }

    /// In the order in which they came.
    pub fn unstored(&self) -> Vec<Arc<IncidentReport>> {
        let behind = self.files.values().filter(|f| f.stored_revision < Some(f.report.revision));
        let by_arrival: BTreeMap<_, _> = behind.map(|it| (it.arrival, it.report.clone())).collect();
        by_arrival.into_values().collect()
    }

    fn adopt_one(&mut self, stored: IncidentReport, before: &View) -> Option<(NodeName, Closing)> {
        let (id, revision) = (stored.summary.id.clone(), stored.revision);
        let ahead = self.get(&id).filter(|it| is_behind(&stored, &it.summary.node, it.revision));
        let closing = match ahead.and_then(|_| self.whole(&id, before)) {
            // It has yet to be stored, or to be stored again after the store went back.
            Some(ahead) => {
                self.files.entry(id.clone()).and_modify(|file| file.report = Arc::new(ahead));
                None
            }
            None => self.insert(IncidentReport {
                requests_running: Vec::new(),
                requests_since_check: Vec::new(),
                ..stored
            }),
        };
        self.files.entry(id).and_modify(|file| file.stored_revision = Some(revision));
        closing
    }

    fn insert(&mut self, report: IncidentReport) -> Option<(NodeName, Closing)> {
        self.arrivals += 1;
        let known = self.files.get(&report.summary.id);
        let closing = newly_closed(known.map(|file| &*file.report), &report);
        let stored_revision = known.and_then(|file| file.stored_revision);
        let (id, report) = (report.summary.id.clone(), Arc::new(report));
        self.files.insert(id, File { report, stored_revision, arrival: self.arrivals });
        closing
    }
}

/// Adds as many of the reports as fit to an edit, and deletes the oldest to make room.
pub(super) fn draft(
    edit: &mut Edit,
    reports: &[Arc<IncidentReport>],
) -> Result<Closed, StoreError> {
    if reports.is_empty() {
        return Ok(Vec::new());
    }
    let (base, mut closed) = (edit.base().clone(), Vec::new());
    // History is cut by when it was stored, since a node's clock may be wrong.
    let mut history: Vec<_> = base.keys(INCIDENTS).collect();
    let mut count = history.len();
    history
        .retain(|(stored, _)| !reports.iter().any(|it| stored[INCIDENTS.len()..] == it.summary.id));
    history.sort_by_key(|(_, revision)| Reverse(*revision));
    for report in reports {
        let key = key(&report.summary.id);
        let stored: Option<IncidentReport> = base.get(&key)?;
        if stored.as_ref().is_none_or(|it| is_behind(it, &report.summary.node, report.revision)) {
            closed.extend(newly_closed(stored.as_ref(), report));
            edit.put(&key, &**report)?;
            count += usize::from(stored.is_none());
        }
        if count > MOST_INCIDENTS
            && let Some((oldest, _)) = history.pop()
        {
            edit.delete(oldest);
            count -= 1;
        }
        if edit.is_half_full() {
            break;
        }
    }
    Ok(closed)
}

fn key(id: &str) -> String {
    format!("{INCIDENTS}{id}")
}

/// Only the node that opened an incident can add to it.
fn is_behind(known: &IncidentReport, node: &str, revision: u64) -> bool {
    known.summary.node == node && known.revision < revision
}

fn newly_closed(
    before: Option<&IncidentReport>,
    now: &IncidentReport,
) -> Option<(NodeName, Closing)> {
    let (summary, was_open) = (&now.summary, before.is_none_or(|it| it.summary.verdict.is_none()));
    let verdict = match summary.verdict.as_deref().filter(|_| was_open)? {
        "kernel" => Verdict::Kernel(summary.kernel.clone().unwrap_or_default()),
        "node" => Verdict::Node,
        "request" => Verdict::Request(now.request_id.clone().unwrap_or_default()),
        _ => Verdict::Unknown,
    };
    let (model, class) = (summary.model.clone(), DeviceClass(now.device_class.clone()));
    let vote = Vote { incident: summary.id.clone(), is_drill: summary.drill };
    Some((summary.node.parse().ok()?, Closing { model, class, verdict, vote }))
}

fn report(node: &NodeName, version: &str, model: &str, incident: &Incident) -> IncidentReport {
    let verdict = match incident.verdict.try_into() {
        Ok(proto::Verdict::Unspecified) => None,
        Ok(proto::Verdict::Kernel) => Some("kernel"),
        Ok(proto::Verdict::Node) => Some("node"),
        Ok(proto::Verdict::Request) => Some("request"),
        Ok(proto::Verdict::Unknown) | Err(_) => Some("unknown"),
    };
    let incident = incident.clone();
    let if_any = |text: String| (!text.is_empty()).then_some(text);
    let moment = |it: proto::Moment| MomentReport { unix_millis: it.unix_millis, what: it.what };
    let experiment = |it: proto::Experiment| ExperimentReport {
        work: it.work,
        kernels_off: it.kernels_off,
        runs: it.runs,
        failures: it.failures,
        steps: it.steps,
    };
    IncidentReport {
        summary: IncidentSummary {
            id: incident.id,
            node: node.to_string(),
            model: model.into(),
            fault: incident.fault,
            verdict: verdict.map(Into::into),
            kernel: if_any(incident.kernel),
            opened_unix_millis: incident.opened_unix_millis,
            action: if_any(incident.action),
            drill: incident.drill,
        },
        revision: incident.revision,
        detail: incident.detail,
        node_version: version.into(),
        device_class: incident.device_class,
        plan_hash: incident.plan_hash,
        request_id: if_any(incident.request_id),
        remedy: if_any(incident.remedy),
        off_for_class: false,
        speed_cost: incident.speed_cost.filter(|cost| cost.is_finite()),
        timeline: incident.timeline.into_iter().map(moment).collect(),
        evidence: incident.evidence,
        experiments: incident.experiments.into_iter().map(experiment).collect(),
        requests_running: incident.requests_running,
        requests_since_check: incident.requests_since_check,
        requests_since_check_count: incident.requests_since_check_count,
    }
}
