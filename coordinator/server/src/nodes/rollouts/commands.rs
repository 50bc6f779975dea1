//! What the operator can do to a rollout, at any coordinator.

use lazaret_fleet::flags::Author;
use lazaret_fleet::rollout::{Proposal, Rollout, RolloutState, World};
use lazaret_store::Edit;

use crate::nodes::flags::{
    FlagsError, Statutes, check_author, check_subject, ended_rollouts, unix_millis,
};
use crate::nodes::{Roster, records};
use crate::operator::{RolloutReport, Steer};

impl Roster {
    /// Newest first.
    pub fn rollouts(&self) -> Result<Vec<RolloutReport>, FlagsError> {
        Ok(all(&self.ledger.rehearse())?.iter().map(Into::into).collect())
    }

    pub fn rollout(&self, id: &str) -> Result<RolloutReport, FlagsError> {
        Ok((&find(&self.ledger.rehearse(), id)?).into())
    }

    pub async fn start_rollout(&self, proposal: Proposal) -> Result<RolloutReport, FlagsError> {
        let sightings = self.lock().sightings();
        check_author(&proposal.author)?;
        check_subject(&proposal.kernel, &proposal.selector, &sightings)?;
        let started = self.commit(|edit| {
            let (mut statutes, blames) = (Statutes::read(edit)?, records::memory(edit)?.blames);
            let world =
                World { now: unix_millis(), law: statutes.law(&blames), sightings: &sightings };
            let rollout = Rollout::start(Statutes::next_rollout(edit), proposal.clone(), &world)?;
            let report = RolloutReport::from(&rollout);
            statutes.put_rollout(edit, rollout)?;
            Ok(report)
        });
        started.await
    }

    pub async fn steer_rollout(
        &self,
        id: &str,
        steer: Steer,
        author: Author,
    ) -> Result<RolloutReport, FlagsError> {
        check_author(&author)?;
        let (sightings, verb) = (self.lock().sightings(), steer.verb());
        let because =
            if author.why.is_empty() { String::new() } else { format!(": {}", author.why) };
        let by = |done| format!("{done} by {}{because}", author.who);
        let steered = self.commit(|edit| {
            let (mut statutes, blames) = (Statutes::read(edit)?, records::memory(edit)?.blames);
            let world =
                World { now: unix_millis(), law: statutes.law(&blames), sightings: &sightings };
            let mut rollout = find(edit, id)?;
            let (id, state) = (rollout.id, rollout.state());
            match steer {
                Steer::Pause if rollout.is_live() && state != RolloutState::Paused => {
                    rollout.pause(world.now, &by("paused"));
                }
                Steer::Resume if rollout.tracks.iter().any(|track| track.is_paused) => {
                    rollout.resume(&world, &by("resumed"));
                }
                Steer::Abort if rollout.is_live() => rollout.abort(world.now, &by("aborted")),
                _ => return Err(FlagsError::WrongState { id, state, verb }),
            }
            let report = RolloutReport::from(&rollout);
            statutes.put_rollout(edit, rollout)?;
            Ok(report)
        });
        steered.await
    }
}

fn all(records: &Edit) -> Result<Vec<Rollout>, FlagsError> {
    let mut all = [Statutes::read(records)?.rollouts, ended_rollouts(records)?].concat();
    all.sort_by_key(|rollout| std::cmp::Reverse(rollout.id));
    Ok(all)
}

fn find(records: &Edit, id: &str) -> Result<Rollout, FlagsError> {
    let found = all(records)?.into_iter().find(|rollout| rollout.id.to_string() == id);
    found.ok_or_else(|| FlagsError::NoRollout(id.into()))
}
