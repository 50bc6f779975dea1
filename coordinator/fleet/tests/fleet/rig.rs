//! A fleet as flags and rollouts see it, whose nodes apply their orders at once.

use std::collections::BTreeMap;

use lazaret_fleet::flags::*;
use lazaret_fleet::rollout::*;
use lazaret_fleet::{Blame, DeviceClass, PlanHash};

pub const KERNEL: &str = "decode_split";

#[derive(Default)]
pub struct Rig {
    pub now: u64,
    pub book: Rulebook,
    pub blames: Vec<Blame>,
    pub rollouts: Vec<Rollout>,
    pub sightings: Vec<Sighting>,
    /// Exams of these models are refused.
    pub refused: Vec<&'static str>,
    /// These nodes' steps take half as long again.
    pub slow: Vec<&'static str>,
    pub spoil: Option<fn(&mut Sample)>,
}

/// From parts such as `node=a rack=1`. A part that is no field of a selector is a label.
pub fn selector(parts: &str) -> Selector {
    let mut selector = Selector::default();
    for (key, value) in parts.split_whitespace().map(|part| part.split_once('=').unwrap()) {
        match key {
            "node" => selector.node = Some(value.parse().unwrap()),
            "driver" => selector.driver = Some(value.into()),
            "device" => selector.device = Some(value.into()),
            "model" => selector.model = Some(value.into()),
            "engine" => selector.engine = Some(value.parse().unwrap()),
            _ => drop(selector.labels.insert(key.into(), value.into())),
        }
    }
    selector
}

impl Rig {
    pub fn of(names: &str) -> Self {
        let mut rig = Self::default();
        for name in names.chars() {
            rig.join(&name.to_string(), "m");
        }
        rig
    }

    pub fn join(&mut self, node: &str, model: &str) -> &mut Sighting {
        let site = Site {
            node: node.parse().unwrap(),
            labels: [("rack".into(), "1".into()), ("zone".into(), "x".into())].into(),
            class: DeviceClass("vulkan 1002:1586 RADV 25.1".into()),
            device_id: "vulkan:0".into(),
            device_name: "AMD Radeon 8060S".into(),
            model: model.into(),
            engine: Engine::Native,
        };
        self.sightings.push(Sighting {
            site,
            presence: Presence::Healthy,
            plan: PlanHash::default(),
            generation: 0,
            kernels: [(KERNEL.into(), KernelState::default())].into(),
            last_incident: None,
        });
        self.obey();
        self.sightings.last_mut().unwrap()
    }

    pub fn node(&mut self, name: &str) -> &mut Sighting {
        self.sightings.iter_mut().find(|seen| seen.site.node.as_str() == name).unwrap()
    }

    pub fn kernel(&mut self, node: &str) -> &mut KernelState {
        self.node(node).kernels.get_mut(KERNEL).unwrap()
    }

    pub fn world(&self) -> World<'_> {
        let law = Law { book: &self.book, blames: &self.blames, rollouts: &self.rollouts };
        World { now: self.now, law, sightings: &self.sightings }
    }

    pub fn set(&mut self, on: bool, parts: &str) -> Rule {
        let (kernel, selector) = (KERNEL.into(), selector(parts));
        let setting = Setting::by_operator(on, &selector);
        let rule = Rule { kernel, selector, setting, why: String::new(), rollout: None };
        self.book.set(rule.clone());
        self.obey();
        rule
    }

    pub fn obey(&mut self) {
        let law = Law { book: &self.book, blames: &self.blames, rollouts: &self.rollouts };
        for seen in &mut self.sightings {
            for (kernel, state) in &mut seen.kernels {
                Ruling { on: state.on, reason: state.reason, .. } =
                    law.decide(&seen.site, kernel, state);
                state.dispatches += u64::from(state.on);
                seen.plan = PlanHash(state.on.to_string().into());
            }
        }
    }

    /// The nodes that have the kernel on, once for each model.
    pub fn on(&self) -> String {
        let on = self.sightings.iter().filter(|seen| seen.kernels[KERNEL].on);
        on.map(|seen| seen.site.node.as_str()).collect()
    }

    pub fn start(&mut self, on: bool, parts: &str) -> Result<(), StartError> {
        let limits = Limits { sample_tokens: 100, soak_millis: 2000, deadline_millis: 20_000 };
        let (kernel, selector, author) = (KERNEL.into(), selector(parts), Author::default());
        let id = RolloutId(self.rollouts.len() as u64 + 1);
        let proposal = Proposal { kernel, on, selector, limits, author };
        self.rollouts.push(Rollout::start(id, proposal, &self.world())?);
        Ok(())
    }

    pub fn rollout(&mut self) -> &mut Rollout {
        self.rollouts.last_mut().unwrap()
    }

    pub fn resume(&mut self) {
        let mut rollout = self.rollout().clone();
        rollout.resume(&self.world(), "resumed");
        *self.rollout() = rollout;
    }

    /// A second, in which all the work that was asked for is done. No evidence is carried over, as
    /// if each were another coordinator's.
    pub fn tick(&mut self) {
        self.now += 1000;
        let mut rollout = self.rollout().clone();
        let evidence: Vec<_> = rollout.tracks.iter().map(|track| self.gather(track)).collect();
        self.book = rollout.plan(&self.world(), |index| evidence[index].clone());
        *self.rollout() = rollout;
        self.obey();
    }

    /// Until it ends or is paused. Gives each set of nodes that had the kernel on.
    pub fn run(&mut self) -> Vec<String> {
        self.run_until(|rig| rig.rollout().state() >= RolloutState::Paused)
    }

    pub fn run_until(&mut self, is_there: impl Fn(&mut Self) -> bool) -> Vec<String> {
        let (mut history, began) = (vec![self.on()], self.now);
        while !is_there(self) {
            assert!(self.now < began + 1_000_000, "{:#?}", self.rollouts);
            self.tick();
            history.push(self.on());
        }
        history.dedup();
        history
    }

    fn gather(&self, track: &Track) -> Evidence {
        let mut evidence = Evidence::default();
        for work in track.work() {
            let (Work::Examine { node, .. } | Work::Watch { node, .. }) = &work;
            let mut own = self.sightings.iter().filter(|seen| seen.site.model == track.model);
            let seen = own.find(|seen| seen.site.node == *node).unwrap();
            match work {
                _ if seen.presence == Presence::Lost => {}
                Work::Examine { .. } if self.refused.contains(&&*track.model) => {
                    evidence.trial =
                        Some(Trial::Refused { speed_ratio: None, why: "slower".into() });
                }
                Work::Examine { .. } => evidence.trial = Some(Trial::Passed { speed_ratio: None }),
                Work::Watch { node, .. } => drop(evidence.samples.insert(node, self.sample(seen))),
            }
        }
        evidence
    }

    fn sample(&self, seen: &Sighting) -> Sample {
        let micros = if self.slow.contains(&seen.site.node.as_str()) { 1500 } else { 1000 };
        let mut sample = Sample {
            plan: seen.plan.clone(),
            canary_rounds: 1,
            tokens: 100,
            steps: vec![StepTimes {
                shape: Shape { streams: 4, depth: 64 },
                micros: vec![micros; 100],
            }],
            answers: BTreeMap::from([((0, 77), 2)]),
        };
        self.spoil.inspect(|spoil| spoil(&mut sample));
        sample
    }
}
