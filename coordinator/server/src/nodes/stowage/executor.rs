//! The loop in which the leader plans, and every coordinator tells its nodes what the record says.

use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::stowage::{Planner, Stowage, Survey};
use lazaret_proto::Assignments;
use lazaret_store::StoreError;
use tokio::time::{Instant, sleep};

use super::records;
use crate::nodes::Roster;

const PERIOD: Duration = Duration::from_millis(100);

pub(crate) async fn run_stowage(roster: Arc<Roster>) {
    let mut changes = roster.changes();
    let (began, mut planner, mut last_error) = (Instant::now(), None, None);
    loop {
        changes.mark_unchanged();
        roster.send_assignments();
        if roster.ledger.is_leader() && roster.read(|fleet| !fleet.stowage().models.is_empty()) {
            let planner = planner.get_or_insert_with(|| Planner::new(roster.patience.replica));
            let error = roster.plan(planner, began).await.err().map(|error| error.to_string());
            if let Some(why) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("models stay where they are: {why}");
            }
            last_error = error;
            roster.send_assignments();
        } else {
            // Its clocks would be wrong after a time in which it saw nothing.
            planner = None;
            // The sender is in the roster, which this holds.
            let _ = changes.changed().await;
        }
        sleep(PERIOD).await;
    }
}

impl Roster {
    /// Asks nothing of the store unless something would move.
    async fn plan(&self, planner: &mut Planner, began: Instant) -> Result<(), StoreError> {
        // Seen again for each try, since the store may have kept this waiting.
        let mut step = |stowage: &mut Stowage| {
            let hosts = self.lock().hosts();
            planner.plan(stowage, &hosts, began.elapsed())
        };
        let before = self.read(|fleet| fleet.stowage().clone());
        let mut rehearsal = before.clone();
        step(&mut rehearsal);
        if rehearsal != before {
            let planned = self.commit(|edit| {
                edit.as_leader()?;
                records::amend(edit, |stowage| Ok::<_, StoreError>(step(stowage)))
            });
            planned.await?.iter().for_each(|line| tracing::info!("{}", line.escape_debug()));
        }
        Ok(())
    }

    fn send_assignments(&self) {
        let state = self.lock();
        let stowage = state.fleet.stowage();
        // A coordinator that was started on the wrong folder must not empty the fleet.
        if stowage.generation == 0 {
            return;
        }
        let survey = Survey { stowage, hosts: &state.hosts() };
        for (name, member) in state.members.iter().filter(|(_, it)| it.status.depot.is_some()) {
            let models = survey.orders(name).into_iter().map(|it| state.assignment(it)).collect();
            let due = Some(Assignments { generation: stowage.generation, models });
            member.assignments.send_if_modified(|sent| std::mem::replace(sent, due) != *sent);
        }
    }
}
