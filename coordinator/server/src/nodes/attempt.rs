//! One try at a request, on one node.

use std::time::Duration;

use lazaret_fleet::{Placement, PlanHash};
use lazaret_proto::generate_reply::End;
use lazaret_proto::{Fault, Finish, GenerateReply, GenerateRequest, Refusal, RefusalKind};
use lazaret_proto::{care_client, describe, node_client};
use tonic::Streaming;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use crate::telemetry::Leg;

/// For the end of the call to follow its last reply.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// Dropping it cancels the call and gives back its share of the node's load.
pub(super) struct Attempt {
    pub placement: Placement,
    replies: Streaming<GenerateReply>,
    /// The reply that showed the request was queued, which may hold tokens too.
    first: Option<GenerateReply>,
    leg: Leg,
}

/// Why an attempt did not finish the answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it refused the request: {}", .0.detail.escape_debug())]
    Invalid(Refusal),
    #[error("its queue is full")]
    Overloaded,
    #[error("it is not ready")]
    NotReady,
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error("its engine failed: {}", .0.detail.escape_debug())]
    Fault(Fault),
}

impl Failure {
    /// For traces and metrics, which take none of a node's own words.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "invalid",
            Self::Overloaded => "overloaded",
            Self::NotReady => "not-ready",
            Self::Unreachable(_) => "unreachable",
            Self::Fault(fault) => fault.kind().name(),
        }
    }
}

impl Attempt {
    /// Returns once the node has queued the request.
    pub async fn begin(
        mut placement: Placement,
        channel: Channel,
        request: GenerateRequest,
        leg: Leg,
    ) -> Result<Self, Failure> {
        let mut request = tonic::Request::new(request);
        *request.metadata_mut() = MetadataMap::from_headers(leg.span.headers());
        let queued = queue(channel, request, placement.is_alone).await;
        let (replies, first) = queued.inspect_err(|failure| leg.span.fail(failure.kind()))?;
        // The node's plan may have changed since its last status.
        if let Some(hash) = &first.plan_hash {
            placement.plan = PlanHash(hash.as_str().into());
        }
        Ok(Self { placement, replies, first: Some(first), leg })
    }

    /// The next reply, and how the attempt ended if that is its last.
    pub async fn next(&mut self) -> (GenerateReply, Option<Result<Finish, Failure>>) {
        let reply = match self.first.take() {
            Some(first) => Ok(first),
            None => receive(&mut self.replies).await,
        };
        let (reply, outcome) = match reply {
            Ok(mut reply) => {
                self.leg.take(&reply);
                let end = reply.end.take();
                (reply, outcome(end))
            }
            Err(failure) => (GenerateReply::default(), Some(Err(failure))),
        };
        if let Some(Err(failure)) = &outcome {
            self.leg.span.fail(failure.kind());
        }
        (reply, outcome)
    }

    /// Lets a call that has said all it will end by itself. HTTP/2 counts resets, and closes a
    /// connection that has had too many.
    pub fn close(self) {
        let mut replies = self.replies;
        let drained = async move { while let Ok(Some(_)) = replies.message().await {} };
        tokio::spawn(tokio::time::timeout(CLOSING_TIME, drained));
    }
}

async fn queue(
    channel: Channel,
    request: tonic::Request<GenerateRequest>,
    is_alone: bool,
) -> Result<(Streaming<GenerateReply>, GenerateReply), Failure> {
    let call = match is_alone {
        true => care_client(channel).generate_alone(request).await,
        false => node_client(channel).generate(request).await,
    };
    let mut replies = call.map_err(unreachable)?.into_inner();
    let first = receive(&mut replies).await?;
    match (&first.end, outcome(first.end.clone())) {
        (Some(End::Refusal(_)), Some(Err(refusal))) => Err(refusal),
        _ => Ok((replies, first)),
    }
}

async fn receive(replies: &mut Streaming<GenerateReply>) -> Result<GenerateReply, Failure> {
    let reply = replies.message().await.map_err(unreachable)?;
    reply.ok_or_else(|| Failure::Unreachable("the call ended before the answer did".into()))
}

fn unreachable(status: tonic::Status) -> Failure {
    Failure::Unreachable(describe(&status))
}

fn outcome(end: Option<End>) -> Option<Result<Finish, Failure>> {
    Some(match end? {
        End::Finish(finish) => Ok(finish.try_into().unwrap_or(Finish::Unspecified)),
        End::Fault(fault) => Err(Failure::Fault(fault)),
        End::Refusal(refusal) => Err(match refusal.kind() {
            RefusalKind::Invalid => Failure::Invalid(refusal),
            RefusalKind::Overloaded => Failure::Overloaded,
            RefusalKind::NotReady | RefusalKind::Unspecified => Failure::NotReady,
        }),
    })
}
