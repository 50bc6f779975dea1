//! Passing CPU references round the fleet, by way of its coordinators.
//!
//! All of it is a saving and none of it a need: a node that gets no answer computes its own.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use lazaret_proto::references_client::ReferencesClient;
use lazaret_proto::{FindReference, FoundReference, Reference, ReferenceKeys};
use lazaret_trust::{Credentials, Expect};
use tokio::time::{sleep, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};
use tracing::info;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Well within the time that a coordinator lets a claim last.
const ASK_EVERY: Duration = Duration::from_secs(2);

/// A coordinator keeps references in memory, so after a restart it has to be given them again.
const RESTOCK_EVERY: Duration = Duration::from_secs(60);
const MOST_RESTOCKED: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Exchange {
    /// In the same order on every node, so that all make their claims to the same one.
    coordinators: Vec<Endpoint>,
    credentials: Credentials,
    claimant: u64,
}

impl Exchange {
    pub fn new(addresses: &[String], credentials: &Credentials) -> Self {
        let endpoints = addresses.iter().filter_map(|to| lazaret_trust::endpoint(to).ok());
        let mut coordinators: Vec<_> = endpoints.collect();
        coordinators.sort_by_key(|endpoint| endpoint.uri().to_string());
        let claimant = getrandom::u64().unwrap_or_default();
        Self { coordinators, credentials: credentials.clone(), claimant }
    }

    /// Waits while another node computes it. None means that it is this node's to compute.
    pub async fn fetch(&self, key: &str) -> Option<Vec<u8>> {
        let mut has_waited = false;
        loop {
            match self.find(key).await? {
                FoundReference { answers: Some(answers), .. } => return Some(answers),
                FoundReference { is_claimed: false, .. } => return None,
                _ if std::mem::replace(&mut has_waited, true) => {}
                _ => info!("waiting for the CPU's answers, which another node is computing"),
            }
            sleep(ASK_EVERY).await;
        }
    }

    /// Keeps other nodes waiting for as long as `work` lasts.
    pub async fn claim_during<T>(&self, key: &str, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                sleep(ASK_EVERY).await;
                self.find(key).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = renew => never,
        }
    }

    pub async fn offer(&self, key: &str, answers: Vec<u8>) {
        for coordinator in &self.coordinators {
            let Some(mut client) = self.client(coordinator).await else { continue };
            call(client.offer(Reference { key: key.into(), answers: answers.clone() })).await;
        }
    }

    /// Gives coordinators the newest of the references in `folder`, whenever they lack them.
    pub async fn restock(self, folder: Option<PathBuf>) -> Infallible {
        loop {
            let entries = folder.iter().flat_map(std::fs::read_dir).flatten().flatten();
            let mut kept: Vec<_> = entries.collect();
            kept.sort_by_cached_key(|file| file.metadata().and_then(|it| it.modified()).ok());
            let names = kept.iter().rev().filter_map(|file| file.file_name().into_string().ok());
            let keys: Vec<_> =
                names.filter(|name| !name.contains('.')).take(MOST_RESTOCKED).collect();
            for coordinator in self.coordinators.iter().filter(|_| !keys.is_empty()) {
                let Some(mut client) = self.client(coordinator).await else { continue };
                let lacking = call(client.lacking(ReferenceKeys { keys: keys.clone() })).await;
                let lacking = lacking.unwrap_or_default().keys;
                for key in keys.iter().filter(|key| lacking.contains(key)) {
                    let read = folder.as_ref().and_then(|it| std::fs::read(it.join(key)).ok());
                    if let Some(answers) = read {
                        call(client.offer(Reference { key: key.clone(), answers })).await;
                    }
                }
            }
            sleep(RESTOCK_EVERY).await;
        }
    }

    /// From the first coordinator that answers.
    async fn find(&self, key: &str) -> Option<FoundReference> {
        for coordinator in &self.coordinators {
            let Some(mut client) = self.client(coordinator).await else { continue };
            let question = FindReference { key: key.into(), claimant: self.claimant };
            if let Some(found) = call(client.find(question)).await {
                return Some(found);
            }
        }
        None
    }

    /// A node that has only just started may have no good certificate yet.
    async fn client(&self, coordinator: &Endpoint) -> Option<ReferencesClient<Channel>> {
        let connect = async {
            self.credentials.certify(coordinator).await.ok()?;
            self.credentials.connect(coordinator, Expect::Coordinator).await.ok()
        };
        timeout(CALL_TIMEOUT, connect).await.ok()?.map(ReferencesClient::new)
    }
}

async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Option<T> {
    Some(timeout(CALL_TIMEOUT, call).await.ok()?.ok()?.into_inner())
}
