//! The depot's gRPC calls.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use lazaret_proto::files_server::Files;
use lazaret_proto::{
    Chunk, CopyRequest, InspectRequest, Inspection, PruneRequest, Pruned, depot_server,
};
use tonic::{Request, Response, Status};
use tracing::info;

use super::leash::on_thread;
use super::{Depot, keeper, peer, size};

pub(super) struct Counter(pub Arc<Depot>);

#[tonic::async_trait]
impl depot_server::Depot for Counter {
    async fn inspect(&self, call: Request<InspectRequest>) -> Result<Response<Inspection>, Status> {
        let (depot, request) = (self.0.clone(), call.into_inner());
        on_thread(move |leash| depot.inspect(request, leash)).await?.map(Response::new)
    }

    async fn prune(&self, call: Request<PruneRequest>) -> Result<Response<Pruned>, Status> {
        let (depot, request) = (self.0.clone(), call.into_inner());
        let pruned = on_thread(move |_| depot.prune(request)).await?;
        self.0.take_stock().await;
        pruned.map(Response::new).map_err(|error| Status::failed_precondition(error.to_string()))
    }
}

#[tonic::async_trait]
impl Files for Counter {
    type CopyStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn copy(&self, call: Request<CopyRequest>) -> Result<Response<Self::CopyStream>, Status> {
        let (depot, CopyRequest { sha256, offset }) = (self.0.clone(), call.into_inner());
        let lacking = || Status::not_found("no model here has a file with that hash");
        let offers = Some(depot.inventory.offers(&sha256)).filter(|paths| !paths.is_empty());
        let offers = offers.ok_or_else(lacking)?;
        // What is at a path may have been replaced since it was verified.
        let open = on_thread(move |_| {
            offers.iter().filter(|path| path.is_file()).find_map(|path| {
                let file = File::open(path).ok()?;
                (depot.digests.recall(path, &file)? == sha256).then_some(file)
            })
        });
        let file = open.await?.ok_or_else(lacking)?;
        match file.metadata()?.len() {
            length if offset > length => {
                Err(Status::out_of_range(format!("it has {length} bytes")))
            }
            _ => Ok(Response::new(peer::chunks(file, offset))),
        }
    }
}

impl Depot {
    fn prune(&self, PruneRequest { keep, dry_run }: PruneRequest) -> io::Result<Pruned> {
        let (Some(shelf), mut models) = (&self.shelf, Vec::new()) else {
            return Ok(Pruned::default());
        };
        let wanted = self.assigned_here()?;
        let is_wanted = |id: &String| wanted.contains(id) || keep.contains(id);
        for slot in shelf.slots().iter().filter(|slot| !is_wanted(&slot.manifest.id)) {
            let folder = slot.folder();
            let failed = |error| io::Error::other(format!("cannot delete {folder:?}: {error}"));
            // A node that shares the folder may have been quicker.
            let right = slot.try_to_clear().map_err(failed)?.filter(|_| folder.exists());
            let (Some(_right), model) = (right, slot.report()) else { continue };
            if !dry_run {
                slot.clear().map_err(failed)?;
                info!("pruned {:?}, which frees {}", model.source, size(model.bytes));
            }
            models.push(model);
        }
        // The disk may have been too full for them.
        self.save_assignments();
        Ok(Pruned { models })
    }

    /// The ids in the last assignments of all the nodes of this data directory, running or not.
    fn assigned_here(&self) -> io::Result<BTreeSet<String>> {
        let mut models = self.assignments.borrow().models.clone();
        for path in self.home.others_assignments()? {
            let unreadable = |error| io::Error::other(format!("cannot read {path:?}: {error}"));
            models.extend(keeper::read(&path).map_err(unreadable)?.models);
        }
        Ok(models.into_iter().filter_map(|model| Some(model.manifest?.id)).collect())
    }
}
