//! The gRPC service that nodes join by.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use lazaret_fleet::{Instance, Link, NameError, NodeName, NodeState, Replica, ReplicaState};
use lazaret_proto::coordinator_server::Coordinator;
use lazaret_proto::node_client::NodeClient;
use lazaret_proto::{
    Assignments, Company, CoordinatorMessage, Hello, IdentifyRequest, NodeMessage, OLDEST_PROTOCOL,
    Orders, PROTOCOL, Welcome, common_protocol, coordinator_message, describe, endpoint,
    node_client, node_message,
};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

use super::Roster;
use super::member::{Member, replica};
use super::stowage::mark_failed;
use crate::admission::{Admission, peer_of};
use crate::peer::Peer;

/// For each step of joining: the Hello, and the answer when the node is dialled back.
const STEP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Membership {
    roster: Arc<Roster>,
    admission: Arc<Admission>,
    /// Every link ends when its sender is dropped.
    dismissed: watch::Receiver<()>,
}

/// A node's stay in the fleet. However it ends, dropping this marks the node as lost.
struct Stay {
    roster: Arc<Roster>,
    link: Link,
    client: NodeClient<Channel>,
    orders: watch::Receiver<Option<Orders>>,
    assignments: watch::Receiver<Option<Assignments>>,
}

impl Membership {
    pub fn new(
        roster: Arc<Roster>,
        admission: Arc<Admission>,
        dismissed: watch::Receiver<()>,
    ) -> Self {
        Self { roster, admission, dismissed }
    }

    async fn admit(&self, hello: Hello, peer: &Peer) -> Result<(Stay, Welcome), Status> {
        let protocol = common_protocol(hello.oldest_protocol, hello.protocol).ok_or_else(|| {
            Status::failed_precondition(format!(
                "the node speaks protocol {} to {} and the coordinator {OLDEST_PROTOCOL} to \
                 {PROTOCOL}: upgrade the older of them",
                hello.oldest_protocol, hello.protocol
            ))
        })?;
        let name: NodeName = hello.name.parse().map_err(|error: NameError| {
            Status::invalid_argument(format!("{error}: choose another --name"))
        })?;
        self.admission.check_name(peer, name.as_str())?;
        let address = address_of(&hello, peer.address.ip())?;
        self.check_for_double(&hello, &name)?;
        let dialled = timeout(STEP_TIMEOUT, self.dial_back(&address, &hello, peer)).await;
        let channel = dialled.unwrap_or_else(|_| Err("it did not answer".into())).map_err(|why| {
            Status::failed_precondition(format!(
                "the coordinator cannot reach {name} at {address}: {why}: check the address that \
                 the node advertises, and any firewall between them"
            ))
        })?;
        self.check_for_double(&hello, &name)?;
        let member = Member::new(channel.clone(), address, hello.clone());
        let (client, orders) = (node_client(channel), member.orders.subscribe());
        let assignments = member.assignments.subscribe();
        let link = (self.roster.join(name, Instance(hello.instance), member))
            .map_err(|taken| Status::already_exists(taken.to_string()))?;
        tracing::info!("node {} joined", link.node);
        Ok((
            Stay { roster: self.roster.clone(), link, client, orders, assignments },
            Welcome { protocol },
        ))
    }

    /// Checks that the address leads to the node that is joining, and not merely to some node.
    async fn dial_back(
        &self,
        address: &str,
        hello: &Hello,
        peer: &Peer,
    ) -> Result<Channel, String> {
        let endpoint = endpoint(address).map_err(|error| error.to_string())?;
        let (interval, limit) = self.roster.patience.pings();
        let endpoint = endpoint.http2_keep_alive_interval(interval).keep_alive_timeout(limit);
        let channel = self.admission.dial(&endpoint, peer).await?;
        let identity = node_client(channel.clone()).identify(IdentifyRequest {}).await;
        if identity.map_err(|error| describe(&error))?.get_ref().instance != hello.instance {
            return Err("another node answered there".into());
        }
        Ok(channel)
    }

    /// Two links from one node would replace each other for ever.
    fn check_for_double(&self, hello: &Hello, name: &NodeName) -> Result<(), Status> {
        let state = self.roster.read(|fleet| fleet.node(name).map(|node| node.state()));
        match hello.introduced && state.is_some_and(|state| state != NodeState::Lost) {
            true => Err(Status::already_exists(format!("{name} has joined by another address"))),
            false => Ok(()),
        }
    }
}

#[tonic::async_trait]
impl Coordinator for Membership {
    type JoinStream = BoxStream<'static, Result<CoordinatorMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<NodeMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        let peer = peer_of(request.extensions())?;
        let ip = peer.address.ip();
        let mut messages = request.into_inner();
        let first = (timeout(STEP_TIMEOUT, messages.message()).await)
            .map_err(|_| Status::deadline_exceeded("no Hello came"))??;
        let Some(node_message::Body::Hello(hello)) = first.and_then(|message| message.body) else {
            return Err(Status::invalid_argument("a join begins with a Hello"));
        };
        let is_introduced = hello.introduced;
        let (mut stay, welcome) = self.admit(hello, &peer).await.inspect_err(|refusal| {
            if !(is_introduced && refusal.code() == Code::AlreadyExists) {
                tracing::warn!("a node at {ip} could not join: {}", refusal.message());
            }
        })?;

        let orders = WatchStream::new(stay.orders.clone());
        let assignments = WatchStream::new(stay.assignments.clone());
        let (farewell, ended) = oneshot::channel();
        let mut dismissed = self.dismissed.clone();
        let lapse = self.admission.lapse(&peer);
        tokio::spawn(async move {
            let ended = tokio::select! {
                biased;
                _ = dismissed.changed() => return,
                refusal = lapse => Err(refusal),
                ended = stay.follow(messages) => ended,
            };
            match ended {
                Ok(()) => tracing::info!("the link to node {} ended", stay.link.node),
                Err(refusal) => {
                    tracing::warn!("node {} was sent away: {}", stay.link.node, refusal.message());
                    let _ = farewell.send(refusal);
                }
            }
        });
        let ended = ended.shared();
        // A node that is slow to read gets only the latest orders.
        let orders =
            orders.filter_map(async |orders| orders.map(coordinator_message::Body::Orders));
        let assignments =
            assignments.filter_map(async |it| it.map(coordinator_message::Body::Assignments));
        let rolls = self.admission.rolls(&peer).map(coordinator_message::Body::Roll);
        let orders = stream::select(rolls, stream::select(orders, assignments));
        let company = WatchStream::new(self.roster.ledger.company()).filter_map(move |company| {
            std::future::ready(
                introduce(company.addresses, ip).map(coordinator_message::Body::Company),
            )
        });
        let bodies = stream::iter([coordinator_message::Body::Welcome(welcome)])
            .chain(stream::select(orders, company).take_until(ended.clone()));
        let refusal = stream::once(ended).filter_map(async |refusal| refusal.ok().map(Err));
        let replies = bodies.map(|body| Ok(CoordinatorMessage { body: Some(body) })).chain(refusal);
        Ok(Response::new(replies.boxed()))
    }
}

impl Stay {
    /// Passes each status on to the fleet, until the link breaks or is replaced.
    async fn follow(&mut self, mut messages: Streaming<NodeMessage>) -> Result<(), Status> {
        let mut unservable = BTreeMap::new();
        while let Ok(Some(message)) = messages.message().await {
            let Some(node_message::Body::Status(mut status)) = message.body else { continue };
            // Until the fleet has this status, only their leases keep new cards.
            let mut leases = Vec::new();
            let replicas: Vec<_> = status.models.iter().map(replica).collect();
            for loaded in replicas.iter().filter(|it| it.state != ReplicaState::Loading) {
                let Replica { model, content, files, .. } = loaded;
                let fetched = match unservable.get(content) {
                    Some(why) => Err(Status::clone(why)),
                    None => self.roster.cards.fetch(model, content, &mut self.client).await,
                };
                // A node is not sent away for a model that it was given, or has since unloaded.
                match fetched {
                    Ok(lease) => leases.push(lease),
                    Err(why) if files.is_some() && why.code() == Code::FailedPrecondition => {
                        mark_failed(&mut status, loaded, why.message());
                        unservable.insert(content.clone(), why);
                    }
                    Err(why) if files.is_some() && why.code() == Code::NotFound => {
                        status.models.retain(|it| replica(it) != *loaded);
                    }
                    Err(why) => return Err(why),
                }
            }
            if !self.roster.report(&self.link, status) {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        self.roster.lose(&self.link);
    }
}

/// To a node on another machine, a loopback address would mean that machine.
fn introduce(mut urls: Vec<String>, peer: IpAddr) -> Option<Company> {
    let is_loopback = |url: &str| {
        url.rsplit("://")
            .next()
            .unwrap_or(url)
            .parse()
            .is_ok_and(|it: SocketAddr| it.ip().is_loopback())
    };
    urls.retain(|url| peer.to_canonical().is_loopback() || !is_loopback(url));
    (!urls.is_empty()).then_some(Company { urls })
}

fn address_of(hello: &Hello, peer: IpAddr) -> Result<String, Status> {
    let invalid = |what: &str| Status::invalid_argument(format!("the node's {what} is not valid"));
    let port = u16::try_from(hello.port).map_err(|_| invalid("port"))?;
    let host = hello.host.trim_matches(['[', ']']);
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    match host.parse::<IpAddr>() {
        Ok(ip) => Ok(SocketAddr::new(ip, port).to_string()),
        Err(_) if host.is_empty() => Ok(SocketAddr::new(peer.to_canonical(), port).to_string()),
        Err(_) if host.len() <= 253 && host.bytes().all(is_name) => Ok(format!("{host}:{port}")),
        Err(_) => Err(invalid("host")),
    }
}
