//! One look at one track: who is in its cohort, and what the gates make of them.

use std::collections::BTreeMap;

use super::evidence::MOST_COMPARED;
use super::gates::{self, Faults, Finding};
use super::record::Entry;
use super::speed::{self, Comparison};
use super::{Evidence, Exam, Gate, Rollout, Sample, Shape, Stage, Track, Trial, World};
use crate::NodeName;
use crate::flags::{Engine, LastIncident, Presence, Sighting};

pub(super) struct Review<'a> {
    rollout: &'a Rollout,
    world: &'a World<'a>,
    evidence: &'a Evidence,
    /// The track's sites, whether or not they are members.
    seen: BTreeMap<&'a NodeName, &'a Sighting>,
}

impl<'a> Review<'a> {
    pub fn new(
        rollout: &'a Rollout,
        track: &Track,
        world: &'a World<'a>,
        evidence: &'a Evidence,
    ) -> Self {
        let own = world.sightings.iter().filter(|seen| track.is_for(&seen.site));
        Self { rollout, world, evidence, seen: own.map(|seen| (&seen.site.node, seen)).collect() }
    }

    /// Why the cohort's incidents end the track, if they do.
    pub fn faults(&self, track: &Track) -> Option<String> {
        let new = |node: &NodeName| {
            let before = track.incidents_before.get(node).copied();
            let latest = self.seen.get(node)?.last_incident.as_ref();
            latest.filter(|incident| Some(incident.opened_unix_millis) > before)
        };
        let faulted: Vec<_> = track.cohort.keys().filter_map(|it| Some((it, new(it)?))).collect();
        let cohort = Faults { nodes: track.cohort.len(), faulted: faulted.len() };
        let rest =
            Faults { nodes: track.rest().count(), faulted: track.rest().filter_map(new).count() };
        let is_blamed = |it: &LastIncident| it.kernel.as_ref() == Some(&self.rollout.kernel);
        let blamed = faulted.iter().find(|(_, incident)| self.rollout.on && is_blamed(incident));
        let (node, incident) =
            blamed.or(faulted.first().filter(|_| gates::faults_more(cohort, rest)))?;
        Some(format!("faults: {node} had {} (incident {})", incident.fault, incident.id))
    }

    /// Brings the cohort up to its stage's size, and says who came in.
    pub fn fill_cohort(&self, track: &mut Track) -> Option<String> {
        let missing = self.size(track, track.stage).saturating_sub(self.judged(track).count());
        let fresh = track.members.iter().filter(|node| !track.cohort.contains_key(*node));
        let fresh: Vec<_> = fresh.filter_map(|node| self.fit(node)).take(missing).collect();
        let kernel = &self.rollout.kernel;
        for seen in &fresh {
            let dispatches = seen.kernels.get(kernel).map_or(0, |state| state.dispatches);
            let entry = Entry { unix_millis: self.world.now, dispatches };
            track.cohort.insert(seen.site.node.clone(), entry);
            // An exam is a stage's last gate, and this node has passed none of the others.
            track.exam = None;
            if self.rollout.on {
                track.pardons.extend(self.world.law.charges(seen, kernel));
            }
        }
        let names: Vec<_> = fresh.iter().take(5).map(|seen| seen.site.node.as_str()).collect();
        let more = if fresh.len() > names.len() {
            format!(" ({} in all)", fresh.len())
        } else {
            String::new()
        };
        (!fresh.is_empty()).then(|| format!("{} reaches {}{more}", track.stage, names.join(", ")))
    }

    /// None after the last. A stage that would add no node is skipped.
    pub fn next_stage(&self, track: &Track) -> Option<Stage> {
        let has_more = |stage| match stage {
            Stage::All => {
                self.seen.keys().any(|it| !track.cohort.contains_key(*it) && self.is_open(it))
            }
            _ => self.size(track, stage) > track.cohort.len(),
        };
        let mut later = [Stage::One, Stage::Quarter, Stage::All].into_iter();
        later.find(|&stage| stage > track.stage && (stage == Stage::One || has_more(stage)))
    }

    /// May set the track an exam.
    pub fn judge(&self, track: &mut Track) -> Finding {
        match (track.stage, &track.exam) {
            (Stage::Qualifying, _) => self.examine(track, None),
            (_, Some(exam)) => {
                let finding = self.examine(track, exam.timing);
                match (finding, self.judged(track).find(|(node, _)| self.fit(node).is_none())) {
                    (Finding::Passed(_), Some((node, _))) => {
                        Finding::Waiting(Gate::Faults, format!("{node} is not healthy"))
                    }
                    (finding, _) => finding,
                }
            }
            (_, None) => match self.samples(track) {
                Ok(samples) => self.compare_speed(track, &samples),
                Err(finding) => finding,
            },
        }
    }

    fn examine(&self, track: &mut Track, timing: Option<Shape>) -> Finding {
        let trial = self.evidence.trial.as_ref().filter(|_| track.exam.is_some());
        if let (None, Some(Trial::Passed { speed_ratio } | Trial::Refused { speed_ratio, .. })) =
            (timing, trial)
        {
            track.speed_ratio = *speed_ratio;
        }
        let may = |node: &&NodeName| timing.is_none() || track.cohort.contains_key(*node);
        let sitting = track.exam.as_ref().map(|exam| &exam.node);
        let mut choice = sitting.into_iter().chain(track.members.iter().filter(may));
        let node = choice.find(|node| self.fit(node).is_some()).cloned();
        let (gate, doing) = match timing {
            Some(_) => (Gate::Speed, "timing itself with and without it"),
            None => (Gate::Check, "qualifying it"),
        };
        let finding = match (trial, &node) {
            (Some(Trial::Refused { why, .. }), _) => Finding::Failed(gate, why.clone()),
            (Some(Trial::Passed { speed_ratio: Some(ratio) }), _) => {
                Finding::Passed(format!("{ratio:.2} times the speed, on one node"))
            }
            (Some(Trial::Passed { .. }), _) => Finding::Passed("on one node".into()),
            (_, None) => Finding::Waiting(gate, "none of its nodes is healthy".into()),
            (Some(Trial::Undecided(why)), Some(node)) => {
                Finding::Waiting(gate, format!("{node} is {doing}, again: {why}"))
            }
            (Some(Trial::Impossible(why)), Some(node)) => {
                Finding::Stuck(format!("{node} cannot try it: {why}"))
            }
            (None, Some(node)) => Finding::Waiting(gate, format!("{node} is {doing}")),
        };
        track.exam = node.map(|node| Exam { node, timing });
        finding
    }

    /// Those of the whole cohort, once they have passed every gate but speed.
    fn samples(&self, track: &Track) -> Result<Vec<&'a Sample>, Finding> {
        let keeps_bits = self.seen.values().all(|seen| seen.site.engine == Engine::Native);
        let so_far: Vec<_> =
            track.cohort.keys().filter_map(|it| Some((it, self.sample(it)?))).collect();
        let so_far: Vec<_> =
            so_far.into_iter().filter(|(it, _)| self.rollout.is_applied(self.seen[it])).collect();
        if keeps_bits && let Some(why) = gates::disagreement(&so_far) {
            return Err(Finding::Failed(Gate::Audits, why));
        }
        let (mut samples, mut wants) = (Vec::new(), Vec::new());
        let mut latest = track.since_unix_millis;
        for (node, entry) in self.judged(track) {
            match self.passing_sample(node, entry, keeps_bits) {
                Ok(sample) => samples.push(sample),
                Err((gate, what)) => wants.push((gate, node, what)),
            }
            latest = latest.max(entry.unix_millis);
        }
        // The earliest, so that the whole cohort has passed the gates before the one named.
        if let Some((gate, node, what)) = wants.into_iter().min() {
            return Err(Finding::Waiting(gate, format!("{node} {what}")));
        }
        if samples.is_empty() {
            return Err(Finding::Waiting(Gate::Faults, "none of its nodes is healthy".into()));
        }
        match self.world.now.saturating_sub(latest) < self.rollout.limits.soak_millis {
            true => Err(Finding::Waiting(Gate::Soak, "the cohort is soaking".into())),
            false => Ok(samples),
        }
    }

    /// Or else the first gate that the node has not passed, and what it lacks.
    fn passing_sample(
        &self,
        node: &NodeName,
        entry: &Entry,
        keeps_bits: bool,
    ) -> Result<&'a Sample, (Gate, &'static str)> {
        let seen = self.seen.get(node).filter(|seen| seen.presence.is_linked());
        let seen = seen.ok_or((Gate::Faults, "is lost"))?;
        let state = seen.kernels.get(&self.rollout.kernel);
        let has_run =
            state.is_some_and(|it| it.dispatches > 0 && it.dispatches != entry.dispatches);
        Err(match self.sample(node) {
            _ if seen.presence != Presence::Healthy => (Gate::Faults, "is not healthy"),
            _ if !self.rollout.is_applied(seen) => (Gate::Sample, "has yet to apply the change"),
            None => (Gate::Sample, "has yet to give its readings"),
            Some(it) if it.tokens < self.rollout.limits.sample_tokens => {
                (Gate::Sample, "has generated too few tokens")
            }
            Some(it) if it.canary_rounds == 0 => (Gate::Canaries, "has yet to pass its canaries"),
            Some(it) if !keeps_bits => return Ok(it),
            Some(it) if !gates::is_audited(it) => (Gate::Audits, "has yet to be audited"),
            Some(_) if self.rollout.on && !has_run => {
                (Gate::Dispatches, "has yet to dispatch the kernel")
            }
            Some(it) => return Ok(it),
        })
    }

    /// Nodes of one class can differ for reasons of their own. So the rest can clear the cohort,
    /// but only a node's comparison with itself can condemn it.
    fn compare_speed(&self, track: &mut Track, cohort: &[&Sample]) -> Finding {
        let steps = |samples: &[&Sample]| -> Vec<_> {
            samples.iter().take(MOST_COMPARED).flat_map(|it| &it.steps).cloned().collect()
        };
        let rest: Vec<_> = track.rest().filter_map(|node| self.sample(node)).collect();
        match speed::compare(&steps(cohort), &steps(&rest)) {
            Comparison::NoSlower { ratio } => {
                Finding::Passed(format!("{ratio:.2} times the speed of the rest"))
            }
            Comparison::Slower { ratio, .. } if !self.rollout.on => {
                Finding::Passed(format!("{ratio:.2} times the speed of the rest, which off may be"))
            }
            Comparison::Unclear { .. } if !self.rollout.on => {
                Finding::Passed("no faults and no wrong answers".into())
            }
            Comparison::Slower { at, .. } | Comparison::Unclear { at } => {
                self.examine(track, Some(at))
            }
        }
    }

    fn size(&self, track: &Track, stage: Stage) -> usize {
        match stage {
            Stage::Qualifying => 0,
            Stage::One => 1,
            Stage::Quarter => track.members.len().div_ceil(4),
            Stage::All => track.members.len(),
        }
    }

    /// A node that the operator has since taken out is excused. A lost one is not: the change may
    /// be why it is lost.
    fn judged<'t>(&self, track: &'t Track) -> impl Iterator<Item = (&'t NodeName, &'t Entry)> {
        track.cohort.iter().filter(|(node, _)| {
            self.seen.get(node).is_none_or(|seen| match seen.presence {
                Presence::Held | Presence::Retired => false,
                Presence::Healthy => self.is_open(node),
                Presence::Unwell | Presence::Lost => true,
            })
        })
    }

    /// Whether the change can reach a node.
    fn is_open(&self, node: &NodeName) -> bool {
        self.seen.get(node).is_some_and(|seen| {
            (seen.presence.is_linked() && self.rollout.selector.matches(&seen.site))
                && self.rollout.obstacle(seen, self.world.law).is_none()
        })
    }

    fn fit(&self, node: &NodeName) -> Option<&'a Sighting> {
        let seen = self.seen.get(node).filter(|seen| seen.presence == Presence::Healthy);
        seen.copied().filter(|_| self.is_open(node))
    }

    /// Under the plan that the node has now.
    fn sample(&self, node: &NodeName) -> Option<&'a Sample> {
        let plan = &self.seen.get(node)?.plan;
        self.evidence.samples.get(node).filter(|sample| sample.plan == *plan)
    }
}
