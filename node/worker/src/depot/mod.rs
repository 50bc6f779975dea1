//! The models that coordinators give a node: their files, their memory, and their comings and goings.
//!
//! ```text
//! assignments ─▶ keeper ─▶ one holding each ─▶ locate, fetch ─▶ a lane
//!                              └─▶ inventory ─▶ the node's status
//! ```

mod digests;
mod fetch;
mod holding;
mod inspect;
mod inventory;
mod keeper;
mod leash;
mod locate;
mod manifest;
mod partial;
mod peer;
mod room;
mod service;
mod shelf;

use std::sync::Arc;

use lazaret_proto::depot_server::DepotServer;
use lazaret_proto::files_server::FilesServer;
use lazaret_proto::{Assignments, NodeStatus, Setback, SetbackKind};
use tokio::sync::watch;
use tonic::service::Routes;

use self::digests::Digests;
use self::inventory::Inventory;
use self::service::Counter;
use self::shelf::Shelf;
use crate::Config;
use crate::home::Home;
use crate::lanes::Lanes;

pub(crate) struct Depot {
    config: Config,
    hub: lazaret_hub::Settings,
    home: Arc<Home>,
    lanes: Arc<Lanes>,
    /// None with no data directory.
    shelf: Option<Shelf>,
    digests: Digests,
    inventory: Inventory,
    assignments: watch::Sender<Assignments>,
}

impl Depot {
    pub fn open(
        config: &Config,
        home: Arc<Home>,
        lanes: Arc<Lanes>,
        status: watch::Sender<NodeStatus>,
    ) -> Arc<Self> {
        let shelf = config.data_dir.as_deref().map(Shelf::new);
        Arc::new(Self {
            config: config.clone(),
            hub: lazaret_hub::Settings::from_variables(|name| std::env::var(name).ok()),
            digests: Digests::new(shelf.as_ref().map(Shelf::digests)),
            shelf,
            inventory: Inventory::new(config, lanes.clone(), status),
            lanes,
            assignments: watch::Sender::new(keeper::recall(home.assignments().as_deref())),
            home,
        })
    }

    pub fn assign(&self, assignments: Assignments) {
        self.assignments.send_if_modified(|now| std::mem::replace(now, assignments) != *now);
    }

    pub fn add_to(self: &Arc<Self>, routes: Routes) -> Routes {
        let counter = || Counter(self.clone());
        routes.add_service(DepotServer::new(counter())).add_service(FilesServer::new(counter()))
    }
}

fn setback(kind: SetbackKind, detail: impl ToString) -> Setback {
    Setback { kind: kind.into(), detail: detail.to_string() }
}

/// For people, in the units that the coordinator uses.
fn size(bytes: u64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes).display().si()
}
