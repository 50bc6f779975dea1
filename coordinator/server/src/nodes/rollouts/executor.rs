//! The leader's loop: keeps a task at each piece of work that a track asks for, and lets the
//! planner move the records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::NodeName;
use lazaret_fleet::flags::Sighting;
use lazaret_fleet::rollout::{Evidence, Rollout, RolloutId, Work, World};
use lazaret_proto::ModelStatus;
use lazaret_store::{Edit, StoreError};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::nodes::flags::{Statutes, unix_millis};
use crate::nodes::{Roster, records};

const PERIOD: Duration = Duration::from_millis(200);

/// A rollout, the index of one of its tracks, and that track's attempt.
type Attempt = (RolloutId, usize, u32);

#[derive(Default)]
struct Executor {
    evidence: BTreeMap<Attempt, watch::Sender<Evidence>>,
    /// One task in each set, which ends when the set is dropped.
    tasks: BTreeMap<(Attempt, Work), JoinSet<()>>,
}

/// One node's part in one attempt.
pub(super) struct Assignment {
    pub roster: Arc<Roster>,
    pub rollout: Arc<Rollout>,
    pub model: String,
    pub node: NodeName,
    pub evidence: watch::Sender<Evidence>,
}

pub(crate) async fn run_rollouts(roster: Arc<Roster>) {
    let (mut executor, mut changes, mut last_error) = (Executor::default(), roster.changes(), None);
    loop {
        changes.mark_unchanged();
        let rollouts = roster.lock().statutes.rollouts.clone();
        if rollouts.is_empty() || !roster.ledger.is_leader() {
            executor = Executor::default();
            // The sender is in the roster, which this holds.
            let _ = changes.changed().await;
            continue;
        }
        executor.assign(&roster, rollouts);
        let error = executor.plan(&roster).await.err().map(|error| error.to_string());
        if let Some(why) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!("rollouts stand still: {why}");
        }
        last_error = error;
        sleep(PERIOD).await;
    }
}

impl Executor {
    fn assign(&mut self, roster: &Arc<Roster>, rollouts: Vec<Rollout>) {
        let (mut attempts, mut wanted) = (BTreeSet::new(), BTreeMap::new());
        for rollout in rollouts.into_iter().map(Arc::new) {
            for (index, track) in rollout.tracks.iter().enumerate() {
                let attempt = (rollout.id, index, track.attempt);
                attempts.insert(attempt);
                wanted.extend(track.work().into_iter().map(|it| ((attempt, it), rollout.clone())));
            }
        }
        self.evidence.retain(|attempt, _| attempts.contains(attempt));
        self.tasks.retain(|key, _| wanted.contains_key(key));
        for (key, rollout) in wanted {
            let (attempt, work) = key.clone();
            // A node's models share its device, so two exams at once would time each other.
            let is_rival = |(_, other): &(_, Work)| match (other, &work) {
                (Work::Examine { node: one, .. }, Work::Examine { node, .. }) => one == node,
                _ => false,
            };
            if self.tasks.contains_key(&key) || self.tasks.keys().any(is_rival) {
                continue;
            }
            let assignment = |node| Assignment {
                roster: roster.clone(),
                model: rollout.tracks[attempt.1].model.clone(),
                rollout,
                node,
                evidence: self.evidence.entry(attempt).or_default().clone(),
            };
            let mut task = JoinSet::new();
            match work {
                Work::Examine { node, timing } => task.spawn(assignment(node).examine(timing)),
                Work::Watch { node, is_in_cohort } => {
                    task.spawn(assignment(node).watch(is_in_cohort))
                }
            };
            self.tasks.insert(key, task);
        }
    }

    /// Asks nothing of the store unless some record would move.
    async fn plan(&self, roster: &Roster) -> Result<(), StoreError> {
        let (sightings, mut rehearsal) = (roster.lock().sightings(), roster.ledger.rehearse());
        self.draft(&mut rehearsal, &sightings)?;
        if !rehearsal.is_empty() {
            // Seen again for each try, since the store may have kept this waiting.
            let news = roster.commit(|edit| self.draft(edit, &roster.lock().sightings())).await?;
            news.iter().for_each(|line| tracing::info!("{}", line.escape_debug()));
        }
        Ok(())
    }

    /// Gives what happened, for the log.
    fn draft(&self, edit: &mut Edit, sightings: &[Sighting]) -> Result<Vec<String>, StoreError> {
        edit.as_leader()?;
        let (mut statutes, blames) = (Statutes::read(edit)?, records::memory(edit)?.blames);
        let mut news = Vec::new();
        for before in statutes.rollouts.clone() {
            let (mut rollout, id) = (before.clone(), before.id);
            let world = World { now: unix_millis(), law: statutes.law(&blames), sightings };
            let book = rollout.plan(&world, |index| {
                let gathered = self.evidence.get(&(id, index, before.tracks[index].attempt));
                gathered.map(|evidence| evidence.borrow().clone()).unwrap_or_default()
            });
            if book != statutes.book {
                let (author, on) = (rollout.author.clone(), if rollout.on { "on" } else { "off" });
                let what = format!("rollout {id} turned {} {on}", rollout.kernel);
                statutes.put_book(edit, book, (author, what, None))?;
            }
            let moments = rollout.timeline.iter().filter(|it| !before.timeline.contains(it));
            news.extend(moments.map(|moment| format!("rollout {id}: {}", moment.what)));
            statutes.put_rollout(edit, rollout)?;
            if edit.is_half_full() {
                break;
            }
        }
        Ok(news)
    }
}

impl Assignment {
    /// The way to the node, and its latest word on the model.
    pub fn look(&self) -> Option<(Channel, ModelStatus)> {
        let state = self.roster.lock();
        let member = state.members.get(&self.node)?;
        let status = member.status.models.iter().find(|model| model.name == self.model)?;
        Some((member.channel.clone(), status.clone()))
    }
}
