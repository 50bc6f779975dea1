//! Every kernel, with where it is on or off and why.

use std::collections::BTreeMap;

use lazaret_fleet::flags::Sighting;
use lazaret_registry::BackendKind;

use crate::nodes::Roster;
use crate::nodes::roster::State;
use crate::operator::{FlagReport, FlagSite, RuleReport};

impl Roster {
    pub fn flags(&self) -> Vec<FlagReport> {
        let state = self.lock();
        let (law, sightings) = (state.law(), state.sightings());
        let mut summaries: BTreeMap<_, _> = law.kernels().into_iter().map(|it| (it, "")).collect();
        let built_in = BackendKind::ALL.into_iter().flat_map(BackendKind::tuned);
        summaries.extend(built_in.map(|variant| (variant.name, variant.summary)));
        let models = state.members.values().flat_map(|member| &member.status.models);
        for (name, kernel) in models.flat_map(|model| &model.kernels) {
            let summary = summaries.entry(name).or_default();
            if summary.is_empty() {
                *summary = &kernel.summary;
            }
        }
        let report = |(kernel, summary): (&str, &str)| {
            let nodes: Vec<_> =
                sightings.iter().filter_map(|it| state.flag_at(it, kernel)).collect();
            let rules = law.book.rules_for(kernel).map(|rule| {
                let reached = sightings.iter().filter(|seen| law.reaches(rule, &seen.site));
                let reaches = reached.filter(|seen| seen.kernels.contains_key(kernel)).count();
                RuleReport { rule: rule.clone(), reaches }
            });
            let rollouts = law.rollouts.iter().filter(|rollout| rollout.kernel == kernel);
            FlagReport {
                kernel: kernel.into(),
                summary: summary.into(),
                rules: rules.collect(),
                rollouts: rollouts.map(|rollout| rollout.id).collect(),
                nodes,
            }
        };
        summaries.into_iter().map(report).collect()
    }
}

impl State {
    fn flag_at(&self, seen: &Sighting, kernel: &str) -> Option<FlagSite> {
        let state = seen.kernels.get(kernel);
        let pending = seen.generation < self.fleet.generation()
            && self.law().would_change(&seen.site, kernel, state);
        let unlisted = || lazaret_fleet::flags::KernelState {
            on: true,
            reason: "the default".into(),
            ..Default::default()
        };
        let state = state.cloned().or_else(|| pending.then(unlisted))?;
        Some(FlagSite {
            node: seen.site.node.to_string(),
            model: seen.site.model.clone(),
            on: state.on,
            reason: state.reason,
            pinned: state.pinned,
            pending,
            lost: !seen.presence.is_linked(),
            dispatches: state.dispatches,
            retry: self.reason_to_retry(seen, kernel).filter(|_| !state.on),
        })
    }

    /// What has changed since every incident that keeps a kernel off, if anything has.
    fn reason_to_retry(&self, seen: &Sighting, kernel: &str) -> Option<String> {
        let charges = self.law().charges(seen, kernel);
        let models = &self.members.get(&seen.site.node)?.status.models;
        let build = &models.iter().find(|it| it.name == seen.site.model)?.health.as_ref()?.build;
        let news = charges.iter().filter_map(|id| self.archive.get(id)).map(|incident| {
            let is_same_build = incident.evidence.get("build").map_or("", String::as_str) == build;
            match incident.device_class == seen.site.class.0 {
                true => (!is_same_build).then_some("build"),
                false => Some("driver or device"),
            }
        });
        let what = news.collect::<Option<Vec<_>>>()?.pop()?;
        Some(format!("it has had a new {what} since the blame"))
    }
}
