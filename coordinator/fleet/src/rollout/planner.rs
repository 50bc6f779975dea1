//! Moves a rollout: by the evidence, by the clock, and at the operator's word.

use super::gates::Finding;
use super::stage::Review;
use super::{Evidence, Gate, Outcome, Rollout, Stage, Track};
use crate::flags::{Law, Rule, Rulebook, Setting, Sighting};

/// All that a coordinator knows at one moment.
#[derive(Clone, Copy)]
pub struct World<'a> {
    /// In Unix milliseconds, since another coordinator may have begun the stage.
    pub now: u64,
    pub law: Law<'a>,
    pub sightings: &'a [Sighting],
}

impl Rollout {
    /// Takes each live track one step, if it can go one. `evidence` is for the track with that
    /// index, as of its present attempt. Gives the rulebook with what finished tracks have written.
    pub fn plan(&mut self, world: &World, evidence: impl Fn(usize) -> Evidence) -> Rulebook {
        let (mut book, was_live) = (world.law.book.clone(), self.is_live());
        for index in 0..self.tracks.len() {
            let mut track = self.tracks[index].clone();
            if !track.is_live() {
                continue;
            }
            let news = self.step(&mut track, world, &evidence(index));
            if track.outcome == Some(Outcome::Done) {
                self.write_track(&track, &mut book);
            }
            for what in news {
                self.note(world.now, format!("{} on {}: {what}", track.model, track.class.0));
            }
            self.tracks[index] = track;
        }
        if was_live && !self.is_live() {
            self.widen(&mut book, world);
        }
        book
    }

    /// The nodes that have the change keep it, and a fault on one still rolls it back.
    pub fn pause(&mut self, now: u64, why: &str) {
        for track in self.tracks.iter_mut().filter(|track| track.is_live() && !track.is_paused) {
            track.pause(why.into());
        }
        self.note(now, why.into());
    }

    /// Begins each paused stage again, with the nodes that are there now.
    pub fn resume(&mut self, world: &World, why: &str) {
        let candidates = self.candidates(world);
        for track in self.tracks.iter_mut().filter(|track| track.is_live() && track.is_paused) {
            let here = candidates.iter().filter(|seen| track.is_for(&seen.site));
            let here: Vec<_> = here.map(|seen| &seen.site.node).collect();
            let is_linked = |node: &_| {
                let mut all = world.sightings.iter();
                all.any(|seen| seen.site.node == *node && seen.presence.is_linked())
            };
            track.cohort.retain(|node, _| is_linked(node));
            track.members.retain(is_linked);
            for node in here {
                if !track.members.contains(node) {
                    track.members.push(node.clone());
                }
            }
            (track.is_paused, track.reason) = (false, String::new());
            track.begin(track.stage, world);
        }
        self.note(world.now, why.into());
    }

    /// Rolls back every track that has not ended.
    pub fn abort(&mut self, now: u64, why: &str) {
        for track in self.tracks.iter_mut().filter(|track| track.is_live()) {
            track.gate = None;
            track.end(Outcome::RolledBack, why.into());
        }
        self.note(now, why.into());
    }

    /// Whether the operator's new rule ends it: the brake does, and so does any other `off` that
    /// the rollout would override. A rule for some of its nodes only takes those out of it.
    pub fn yields_to(&self, rule: &Rule) -> bool {
        let is_exception = rule.selector.names_nodes() && !self.selector.names_nodes();
        let is_contrary = self.on && !rule.is_on() && rule.selector.overlaps(&self.selector);
        (self.is_live() && self.kernel == rule.kernel)
            && (rule.setting == Setting::Brake || is_contrary && !is_exception)
    }

    /// Gives what happened, in words.
    fn step(&self, track: &mut Track, world: &World, evidence: &Evidence) -> Vec<String> {
        let review = Review::new(self, track, world, evidence);
        if let Some(why) = review.faults(track) {
            track.gate = Some(Gate::Faults);
            return vec![track.end(Outcome::RolledBack, why)];
        }
        if track.is_paused {
            return Vec::new();
        }
        let mut news = Vec::from_iter(review.fill_cohort(track));
        let is_qualifying = track.stage == Stage::Qualifying;
        let finding = review.judge(track);
        track.gate = match finding {
            Finding::Failed(gate, _) | Finding::Waiting(gate, _) => Some(gate),
            Finding::Passed(_) | Finding::Stuck(_) => None,
        };
        match finding {
            Finding::Failed(_, why) if is_qualifying => news.push(track.end(Outcome::Refused, why)),
            Finding::Failed(_, why) => news.push(track.end(Outcome::RolledBack, why)),
            Finding::Waiting(_, what) => {
                let soak = if is_qualifying { 0 } else { self.limits.soak_millis };
                let allowed = self.limits.deadline_millis.saturating_add(soak);
                if world.now.saturating_sub(track.since_unix_millis) < allowed {
                    track.reason = what;
                } else {
                    news.push(
                        track.pause(format!("its deadline passed at {}: {what}", track.stage)),
                    );
                }
            }
            Finding::Stuck(why) => news.push(track.pause(why)),
            Finding::Passed(how) => {
                news.push(format!("{} passed: {how}", track.stage));
                match review.next_stage(track) {
                    Some(stage) => track.begin(stage, world),
                    None => news.push(track.end(Outcome::Done, "every stage passed".into())),
                }
            }
        }
        news
    }
}

impl Track {
    fn begin(&mut self, stage: Stage, world: &World) {
        let own = world.sightings.iter().filter(|seen| self.is_for(&seen.site));
        let latest = own.filter_map(|seen| {
            Some((seen.site.node.clone(), seen.last_incident.as_ref()?.opened_unix_millis))
        });
        self.incidents_before = latest.collect();
        (self.stage, self.since_unix_millis, self.exam) = (stage, world.now, None);
        (self.attempt, self.gate, self.reason) = (self.attempt + 1, None, String::new());
    }

    fn pause(&mut self, why: String) -> String {
        (self.is_paused, self.exam, self.reason) = (true, None, why);
        format!("paused: {}", self.reason)
    }

    fn end(&mut self, outcome: Outcome, why: String) -> String {
        (self.outcome, self.is_paused, self.exam, self.reason) = (Some(outcome), false, None, why);
        self.incidents_before.clear();
        format!("{}: {}", self.state(), self.reason)
    }
}
