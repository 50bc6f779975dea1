//! The incidents that nodes have reported, and how much of each is in the store.

use std::collections::BTreeMap;
use std::sync::Arc;

use lazaret_fleet::{Closing, DeviceClass, NodeName, Verdict, Vote};
use lazaret_proto as proto;
use lazaret_proto::Incident;

use crate::operator::{ExperimentReport, IncidentReport, IncidentSummary, MomentReport};

const MOST_INCIDENTS: usize = 500;

#[derive(Default)]
pub(super) struct Archive {
    files: BTreeMap<String, File>,
    arrivals: u64,
}

struct File {
    report: Arc<IncidentReport>,
    stored_revision: Option<u64>,
    /// History is cut by this, since a node's clock may be wrong.
    arrival: u64,
}

/// What a report added to the archive.
pub(super) enum News {
    Progress,
    Closed(Closing),
}

impl Archive {
    pub fn restore(mut reports: Vec<IncidentReport>) -> Self {
        reports.sort_by_key(|report| report.summary.opened_unix_millis);
        let mut archive = Self::default();
        for report in reports {
            let revision = report.revision;
            archive.insert(report, Some(revision));
        }
        archive
    }

    /// `None` if the report is a repeat, or out of date.
    pub fn file(
        &mut self,
        node: &NodeName,
        version: &str,
        model: &str,
        incident: &Incident,
    ) -> Option<News> {
        let known = self.files.get(&incident.id);
        let is_stale = |known: &File| {
            known.report.revision >= incident.revision || known.report.summary.node != node.as_str()
        };
        if !IncidentSummary::is_id(&incident.id) || known.is_some_and(is_stale) {
            return None;
        }
        let was_open = known.is_none_or(|known| known.report.summary.verdict.is_none());
        let stored_revision = known.and_then(|known| known.stored_revision);
        self.insert(report(node, version, model, incident), stored_revision);
        Some(match verdict(incident).filter(|_| was_open) {
            None => News::Progress,
            Some(verdict) => News::Closed(Closing {
                model: model.into(),
                class: DeviceClass(incident.device_class.clone()),
                verdict,
                vote: Vote { incident: incident.id.clone(), is_drill: incident.drill },
            }),
        })
    }

    pub fn get(&self, id: &str) -> Option<&IncidentReport> {
        self.files.get(id).map(|file| &*file.report)
    }

    /// Newest first.
    pub fn summaries(&self) -> Vec<IncidentSummary> {
        let mut all: Vec<_> = self.files.values().map(|file| file.report.summary.clone()).collect();
        all.sort_by_key(|summary| std::cmp::Reverse(summary.opened_unix_millis));
        all
    }

    pub fn stored(&self, id: &str) -> Option<u64> {
        self.files.get(id)?.stored_revision
    }

    pub fn unstored(&self) -> Vec<Arc<IncidentReport>> {
        let behind = self.files.values().filter(|f| f.stored_revision != Some(f.report.revision));
        behind.map(|file| file.report.clone()).collect()
    }

    pub fn note_stored(&mut self, report: &IncidentReport) {
        if let Some(file) = self.files.get_mut(&report.summary.id) {
            file.stored_revision = Some(report.revision);
        }
    }

    fn insert(&mut self, report: IncidentReport, stored_revision: Option<u64>) {
        self.arrivals += 1;
        let (id, report) = (report.summary.id.clone(), Arc::new(report));
        self.files.insert(id, File { report, stored_revision, arrival: self.arrivals });
        if self.files.len() > MOST_INCIDENTS
            && let Some(oldest) = self.files.values().map(|file| file.arrival).min()
        {
            self.files.retain(|_, file| file.arrival != oldest);
        }
    }
}

fn verdict(incident: &Incident) -> Option<Verdict> {
    Some(match incident.verdict.try_into() {
        Ok(proto::Verdict::Unspecified) => return None,
        Ok(proto::Verdict::Kernel) => Verdict::Kernel(incident.kernel.clone()),
        Ok(proto::Verdict::Node) => Verdict::Node,
        Ok(proto::Verdict::Request) => Verdict::Request(incident.request_id.clone()),
        Ok(proto::Verdict::Unknown) | Err(_) => Verdict::Unknown,
    })
}

fn report(node: &NodeName, version: &str, model: &str, incident: &Incident) -> IncidentReport {
    let verdict = verdict(incident).map(|verdict| match verdict {
        Verdict::Kernel(_) => "kernel",
        Verdict::Node => "node",
        Verdict::Request(_) => "request",
        Verdict::Unknown => "unknown",
    });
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
