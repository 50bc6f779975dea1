//! A node's models share a device, so one reset may end all their engines. The first to notice it
//! opens the incident, and the others only restart.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lazaret_proto::{Fault, FaultKind};

use crate::care::Errand;
use crate::supervisor::Supervisor;

const KINDS: [FaultKind; 2] = [FaultKind::DeviceLost, FaultKind::Hang];

#[derive(Default)]
pub(crate) struct Resets(Mutex<Log>);

#[derive(Default)]
struct Log {
    count: u64,
    /// The model that answers for the latest.
    latest: String,
    /// The models that are trying to make one happen again.
    provoking: BTreeSet<String>,
}

impl Resets {
    pub fn count(&self) -> u64 {
        self.lock().count
    }

    /// Enters a reset that `model` has met, whose engine was sound after the first `outlived`. If it
    /// is no news, this gives the other model that answers for it.
    fn enter(&self, model: &str, outlived: u64) -> Option<String> {
        let mut log = self.lock();
        if log.count > outlived {
            return Some(log.latest.clone());
        }
        if let Some(other) = log.provoking.first().filter(|_| !log.provoking.contains(model)) {
            return Some(other.clone());
        }
        (log.count, log.latest) = (log.count + 1, model.into());
        None
    }

    fn set_provoking(&self, model: &str, is_provoking: bool) {
        match is_provoking {
            true => self.lock().provoking.insert(model.into()),
            false => self.lock().provoking.remove(model),
        };
    }

    fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Supervisor {
    /// Whether a fault is a reset that another model answers for. Ask once for each fault.
    pub(crate) fn is_anothers_reset(&self, fault: &Fault) -> bool {
        if !KINDS.contains(&fault.kind()) {
            return false;
        }
        let (lanes, model) = (&self.berth.lanes, &self.chart.model);
        let answerable = lanes.resets.enter(model, self.resets_outlived);
        for lane in lanes.all().iter().filter(|lane| lane.name != *model) {
            match &answerable {
                None => lane.send(Errand::Wake),
                Some(name) if *name == lane.name => lane.send(Errand::Bystander(model.clone())),
                Some(_) => {}
            }
        }
        answerable.is_some()
    }

    /// An idle engine would not learn of a reset until a client's request failed on it.
    pub(super) fn may_have_been_reset(&self) -> bool {
        self.berth.lanes.resets.count() > self.resets_outlived
    }

    /// Around a trial, since the reset that it is after may reach another engine first.
    pub(super) fn set_on_trial(&self, is_on_trial: bool) {
        let open = self.chart.journal.incidents.last();
        let seeks_one = open.is_some_and(|open| KINDS.map(FaultKind::name).contains(&&*open.fault));
        self.berth.lanes.resets.set_provoking(&self.chart.model, is_on_trial && seeks_one);
    }

    pub(crate) fn note_bystander(&mut self, model: &str) {
        let what = format!("the reset also ended the engine of {model:?}");
        let open = self.chart.journal.incidents.last();
        if open.is_some_and(|open| open.timeline.iter().all(|moment| moment.what != what)) {
            self.chart.note(what);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_is_the_first_witnesss_and_a_later_one_is_new() {
        let resets = Resets::default();
        assert_eq!(resets.enter("a", 0), None);
        assert_eq!(resets.enter("b", 0).as_deref(), Some("a"));
        assert_eq!(resets.enter("c", 0).as_deref(), Some("a"));
        assert_eq!(resets.enter("b", resets.count()), None);
        assert_eq!(resets.enter("a", 1).as_deref(), Some("b"));
    }

    #[test]
    fn a_trials_reset_is_the_trials_whoever_notices_it_first() {
        let resets = Resets::default();
        resets.set_provoking("a", true);
        assert_eq!(resets.enter("b", 0).as_deref(), Some("a"));
        assert_eq!(resets.enter("a", 0), None);
        resets.set_provoking("a", false);
        assert_eq!(resets.enter("b", resets.count()), None);
    }
}
