//! The gRPC service that coordinators call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lazaret_engine::RequestId;
use lazaret_proto::generate_reply::End;
use lazaret_proto::node_server::Node;
use lazaret_proto::{
    GenerateRequest, IdentifyRequest, Identity, ModelCard, ModelCardRequest, ModelState,
};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::answer::{Answer, Order};
use crate::convert;
use crate::messages::Contents;
use crate::report::Report;

/// The way to one model's supervisor.
pub(crate) struct Lane {
    pub report: Report,
    pub contents: watch::Receiver<Option<Arc<Contents>>>,
    pub orders: UnboundedSender<Order>,
}

pub(crate) struct Service {
    pub identity: Identity,
    pub lanes: Vec<Lane>,
    pub stopping: watch::Receiver<bool>,
    pub requests: AtomicU64,
}

impl Service {
    fn lanes_with(&self, hash: &str) -> impl Iterator<Item = (&Lane, Arc<Contents>)> {
        let read =
            self.lanes.iter().filter_map(|lane| Some((lane, lane.contents.borrow().clone()?)));
        read.filter(move |(_, contents)| contents.hash == hash)
    }

    fn answer(&self, request: GenerateRequest) -> Result<Answer, End> {
        if *self.stopping.borrow() {
            return Err(convert::not_ready("the node is stopping"));
        }
        let ready = self.lanes_with(&request.content_hash).find_map(|(lane, contents)| {
            let (state, context) = lane.report.read(|status| (status.state(), status.context));
            (state == ModelState::Ready).then_some((lane, contents, context as usize))
        });
        let (lane, contents, context) =
            ready.ok_or_else(|| convert::not_ready("no engine here is running that model"))?;
        let request = convert::request(request, &contents.card.end_tokens)
            .and_then(|request| request.checked(context, contents.vocab))
            .map_err(|refusal| convert::refusal(&refusal))?;
        let id = RequestId(self.requests.fetch_add(1, Ordering::Relaxed));
        Ok(Answer::order(id, request, &lane.orders))
    }
}

#[tonic::async_trait]
impl Node for Service {
    type GenerateStream = Answer;

    async fn identify(&self, _: Request<IdentifyRequest>) -> Result<Response<Identity>, Status> {
        Ok(Response::new(self.identity.clone()))
    }

    async fn get_model_card(
        &self,
        request: Request<ModelCardRequest>,
    ) -> Result<Response<ModelCard>, Status> {
        let found = self.lanes_with(&request.get_ref().content_hash).next();
        let (_, contents) =
            found.ok_or_else(|| Status::not_found("no model here has that hash"))?;
        Ok(Response::new(convert::card(&contents)))
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Answer>, Status> {
        Ok(Response::new(self.answer(request.into_inner()).unwrap_or_else(Answer::ended)))
    }
}
