//! Keeps one holding at work for each assignment.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use lazaret_proto::{Assignment, Assignments};
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::Depot;
use super::holding::Holder;
use super::inventory::Ticket;
use crate::home::keep;

/// By a model's name and its manifest's id. Dropping the sender ends the holding.
type Held = BTreeMap<(String, String), (Ticket, watch::Sender<Assignment>)>;

impl Depot {
    /// Ends after `stopping`, once every model that it loaded has given its last answer.
    pub async fn run(self: Arc<Self>, mut stopping: watch::Receiver<bool>) {
        let (mut assignments, mut room) = (self.assignments.subscribe(), pin!(self.watch_room()));
        let (mut held, mut holdings) = (Held::new(), JoinSet::new());
        if self.config.models.is_empty() && assignments.borrow().models.is_empty() {
            info!("waiting to be given a model by `lazaret models add`");
        }
        assignments.mark_changed();
        loop {
            tokio::select! {
                _ = assignments.changed() => {}
                Some(_) = holdings.join_next() => continue,
                never = &mut room => match never {},
                _ = stopping.wait_for(|&stopping| stopping) => break,
            }
            let due = assignments.borrow_and_update().clone();
            self.save_assignments();
            held = self.follow(due, held, &mut holdings);
        }
        drop(held);
        while holdings.join_next().await.is_some() {}
    }

    fn follow(
        self: &Arc<Self>,
        due: Assignments,
        mut before: Held,
        tasks: &mut JoinSet<()>,
    ) -> Held {
        let mut held = Held::new();
        self.inventory.change(|stock| {
            stock.generation = due.generation;
            for assignment in due.models {
                let id = assignment.manifest.as_ref().map(|manifest| manifest.id.clone());
                let key = (assignment.name.clone(), id.unwrap_or_default());
                if held.keys().any(|(name, _)| *name == key.0) {
                    continue;
                }
                let (ticket, orders) = before.remove(&key).unwrap_or_else(|| {
                    let (ticket, (sender, orders)) =
                        (stock.admit(&assignment), watch::channel(assignment.clone()));
                    tasks.spawn(Holder::new(self.clone(), &assignment, ticket).hold(orders));
                    (ticket, sender)
                });
                stock.amend(ticket, &assignment);
                orders.send_replace(assignment);
                held.insert(key, (ticket, orders));
            }
            before.values().for_each(|(ticket, _)| stock.dismiss(*ticket));
        });
        held
    }

    pub(super) fn save_assignments(&self) {
        let Some(path) = &self.home.assignments() else { return };
        let now = self.assignments.borrow().clone();
        if read(path).ok().as_ref() != Some(&now) {
            keep(path, &now.encode_to_vec());
        }
    }
}

pub(super) fn recall(path: Option<&Path>) -> Assignments {
    let Some(path) = path else { return Assignments::default() };
    read(path).unwrap_or_else(|error| {
        warn!("cannot read {path:?}: {error}: waiting for a coordinator to name the models again");
        Assignments::default()
    })
}

/// A node that has no such file has been assigned nothing.
pub(super) fn read(path: &Path) -> io::Result<Assignments> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Assignments::default()),
        bytes => Assignments::decode(&*bytes?).map_err(io::Error::other),
    }
}
