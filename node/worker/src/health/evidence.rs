//! What the device, its driver and the kernel's log say of a fault: it enters the incident, and
//! orders the suspects.

use lazaret_backend::BackendKind;
use lazaret_check::blame::{Trial, Work};
use lazaret_proto::Fault;

use super::inquiry::Symptom;
use crate::messages::ToEngine;
use crate::supervisor::Supervisor;

const LOG_LINES_KEPT: usize = 20;

impl Supervisor {
    /// Takes in what has come to light since the last call, and `fault` if there has been one.
    pub(super) fn gather(&mut self, fault: Option<&Fault>) {
        let Some(inquiry) = &mut self.inquiry else { return };
        let (lines, session) = (self.kernel_log.recent(), &mut self.engine.session);
        let dispatches = std::mem::take(&mut session.dispatching);
        lines.iter().chain(fault.map(|it| &it.detail)).for_each(|text| inquiry.clues.read(text));
        let mut facts = Vec::new();
        if let (Some(_), Some(running)) = (fault, dispatches.first()) {
            let variant = |key: &String| key.split(' ').next().unwrap_or_default().to_owned();
            inquiry.clues.named = dispatches.iter().map(variant).collect();
            facts.push(("failed_dispatch".to_owned(), running.clone()));
            facts
                .extend(dispatches.get(1).map(|before| ("dispatch_before".into(), before.clone())));
        }
        let order = inquiry.planner.heed(session.ready.device.backend, &inquiry.clues);
        if let Some(order) = order.map(|order| order.join(", ")) {
            self.chart.note(format!("the evidence puts the suspects in this order: {order}"));
        }
        if facts.is_empty() && lines.is_empty() {
            return;
        }
        let Some(incident) = self.chart.incident() else { return };
        let logged = incident.evidence.keys().filter(|name| name.starts_with("kernel_log")).count();
        let names = (logged + 1..=LOG_LINES_KEPT).map(|number| format!("kernel_log_{number:02}"));
        incident.evidence.extend(facts.into_iter().chain(names.zip(lines)));
    }

    /// A fault has to be reproduced twice. For the second time a GPU is given one dispatch at a
    /// time, so that naming the one that fails costs it no further reset.
    pub(super) fn begin_trace(&mut self, trial: &Trial) -> bool {
        let Some(inquiry) = &mut self.inquiry else { return false };
        let mut tallies = inquiry.planner.tallies().iter();
        let is_wanted = self.engine.session.ready.device.backend == BackendKind::Vulkan
            && (inquiry.symptom, trial.work) == (Symptom::None, Work::Batch)
            && inquiry.traces_left > 0
            && tallies.any(|tally| tally.trial == *trial && tally.failures.len() == 1);
        if is_wanted {
            inquiry.traces_left -= 1;
            self.chart.note("running it one dispatch at a time".into());
            self.send(&ToEngine::Trace(true));
        }
        is_wanted
    }
}
