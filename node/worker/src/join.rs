//! Staying in the fleet of every coordinator: those that the node was given, and those that they
//! share a store with.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use lazaret_proto::{
    Hello, NodeMessage, NodeStatus, Welcome, coordinator_client, coordinator_message, describe,
    node_message,
};
use lazaret_trust::{Credentials, Expect, endpoint};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Endpoint;
use tonic::{Code, Status};
use tracing::{info, warn};

use crate::NodeError;
use crate::depot::Depot;
use crate::lanes::Lanes;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// A link that is down for less, as while `serve` stops, is no news.
const RETRY_WORTH_A_WARNING: Duration = Duration::from_millis(500);

/// For a coordinator that the node has joined already, by another address.
const DOUBLE_RETRY: Duration = Duration::from_secs(10);

pub(crate) struct Membership {
    hello: Hello,
    status: watch::Receiver<NodeStatus>,
    lanes: Arc<Lanes>,
    depot: Arc<Depot>,
    credentials: Credentials,
    /// Whether any coordinator has ever taken this node in.
    welcomed: AtomicBool,
    /// The addresses of a store's coordinators, as the last of them to speak gave them.
    company: watch::Sender<Vec<String>>,
    /// That of the latest orders on each link that is up.
    generations: Generations,
    /// The same, of assignments.
    assigned: Generations,
}

impl Membership {
    pub fn new(
        hello: Hello,
        status: watch::Receiver<NodeStatus>,
        lanes: Arc<Lanes>,
        depot: Arc<Depot>,
        credentials: Credentials,
    ) -> Self {
        let (welcomed, company, generations, assigned) = Default::default();
        Self { hello, status, lanes, depot, assigned, credentials, welcomed, company, generations }
    }

    pub fn is_linked(&self) -> bool {
        !self.generations.0.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }

    pub async fn keep_all(&self, given: &[Endpoint]) -> Result<Infallible, NodeError> {
        let links = try_join_all(given.iter().map(|coordinator| self.keep(coordinator, None)));
        tokio::select! {
            Err(error) = links => Err(error),
            error = self.follow_introductions(given) => Err(error),
        }
    }

    async fn follow_introductions(&self, given: &[Endpoint]) -> NodeError {
        let mut known: BTreeSet<_> = given.iter().map(address_of).collect();
        let (mut company, mut links) = (self.company.subscribe(), FuturesUnordered::new());
        loop {
            for url in company.borrow_and_update().clone() {
                if let Ok(coordinator) = endpoint(&url)
                    && known.insert(address_of(&coordinator))
                {
                    links.push(async move {
                        self.keep(&coordinator, Some(&url)).await.map(|()| address_of(&coordinator))
                    });
                }
            }
            tokio::select! {
                _ = company.changed() => {}
                Some(ended) = links.next() => match ended {
                    Ok(gone) => drop(known.remove(&gone)),
                    Err(revocation) => return revocation,
                },
            }
        }
    }

    /// Joins, and joins again whenever the link ends. A refusal ends the command only if the node
    /// has been revoked or has never been in a fleet: after that it may be serving, and the cause
    /// may pass.
    ///
    /// A coordinator that was introduced is given up once it is both unlisted and unlinked: one that
    /// is stopping leaves the list first, and needs its nodes until its last answer.
    async fn keep(
        &self,
        coordinator: &Endpoint,
        introduced_as: Option<&String>,
    ) -> Result<(), NodeError> {
        let address = address_of(coordinator);
        let (mut retry, mut last_reason) = (FIRST_RETRY, None);
        while introduced_as.is_none_or(|url| self.company.borrow().contains(url)) {
            let on_welcome = || {
                info!("{} has joined {address}", self.hello.name);
                self.welcomed.store(true, Ordering::Relaxed);
                (retry, last_reason) = (FIRST_RETRY, None);
            };
            let Err(end) = self.join(coordinator, introduced_as.is_some(), on_welcome).await;
            [&self.generations, &self.assigned].into_iter().for_each(|it| it.forget(&address));
            self.credentials.hear(&address, None);
            if matches!(end.code(), Code::Unauthenticated | Code::FailedPrecondition) {
                self.credentials.doubt();
            }
            let reason = describe(&end);
            // In clear, anyone could have said so.
            let is_revoked = end.code() == Code::PermissionDenied && !self.credentials.is_plain();
            let refused = matches!(end.code(), Code::FailedPrecondition | Code::InvalidArgument);
            if is_revoked || refused && !self.welcomed.load(Ordering::Relaxed) {
                return Err(NodeError::Refused { address, reason });
            }
            if introduced_as.is_some() && end.code() == Code::AlreadyExists {
                sleep(DOUBLE_RETRY).await;
                continue;
            }
            if retry >= RETRY_WORTH_A_WARNING && last_reason.as_ref() != Some(&reason) {
                warn!(reason, "no link to the coordinator at {address}: trying until there is");
                last_reason = Some(reason);
            }
            sleep(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
        Ok(())
    }

    async fn join(
        &self,
        coordinator: &Endpoint,
        introduced: bool,
        on_welcome: impl FnMut(),
    ) -> Result<Infallible, Status> {
        self.credentials.certify(coordinator).await?;
        tokio::select! {
            ended = self.link(coordinator, introduced, on_welcome) => ended,
            never = self.credentials.keep_fresh(coordinator) => Ok(never),
        }
    }

    async fn link(
        &self,
        coordinator: &Endpoint,
        introduced: bool,
        mut on_welcome: impl FnMut(),
    ) -> Result<Infallible, Status> {
        let channel = self.credentials.connect(coordinator, Expect::Coordinator).await;
        let channel = channel.map_err(|error| Status::unavailable(error.to_string()))?;
        // The channel's own task sends these, and would go on after this future was dropped.
        let (_joined, left) = tokio::sync::oneshot::channel::<()>();
        let statuses = WatchStream::new(self.status.clone()).map(node_message::Body::Status);
        let bodies = tokio_stream::once(node_message::Body::Hello(Hello {
            introduced,
            ..self.hello.clone()
        }))
        .chain(futures_util::StreamExt::take_until(statuses, left));
        let messages = bodies.map(|body| NodeMessage { body: Some(body) });
        let mut replies = coordinator_client(channel).join(messages).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            match reply.body {
                Some(coordinator_message::Body::Welcome(welcome)) => {
                    self.check_protocol(welcome)?;
                    on_welcome();
                }
                Some(coordinator_message::Body::Roll(roll)) => {
                    self.credentials.hear(&address_of(coordinator), Some(roll));
                }
                Some(coordinator_message::Body::Orders(orders)) => {
                    self.generations
                        .heed(coordinator, orders.generation, || self.lanes.obey(orders));
                }
                Some(coordinator_message::Body::Assignments(all)) => {
                    self.assigned.heed(coordinator, all.generation, || self.depot.assign(all));
                }
                Some(coordinator_message::Body::Company(company)) => {
                    self.company.send_replace(company.urls);
                }
                None => {}
            }
        }
        Err(Status::unavailable("the coordinator ended the link"))
    }

    fn check_protocol(&self, Welcome { protocol }: Welcome) -> Result<(), Status> {
        let (oldest, newest) = (self.hello.oldest_protocol, self.hello.protocol);
        (oldest..=newest).contains(&protocol).then_some(()).ok_or_else(|| {
            Status::failed_precondition(format!(
                "it chose protocol {protocol}, and the node speaks {oldest} to {newest}: upgrade \
                 the older of them"
            ))
        })
    }
}

#[derive(Default)]
struct Generations(Mutex<BTreeMap<String, u64>>);

impl Generations {
    /// A coordinator that lags behind the store, or is cut off from it, must not undo newer words.
    fn heed(&self, coordinator: &Endpoint, generation: u64, obey: impl FnOnce()) {
        let mut by_link = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        by_link.insert(address_of(coordinator), generation);
        if by_link.values().all(|other| *other <= generation) {
            obey();
        }
    }

    fn forget(&self, address: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(address);
    }
}

fn address_of(coordinator: &Endpoint) -> String {
    coordinator.uri().to_string().trim_end_matches('/').to_owned()
}
