//! The gRPC service that coordinators call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lazaret_engine::RequestId;
use lazaret_proto::generate_reply::End;
use lazaret_proto::node_server::Node;
use lazaret_proto::{
    GenerateRequest, IdentifyRequest, Identity, ModelCard, ModelCardRequest, ModelState,
};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::answer::Answer;
use crate::convert;
use crate::job::Purpose;
use crate::lanes::{Lane, Lanes};
use crate::messages::Contents;
use crate::phases::Phases;

#[derive(Clone)]
pub(crate) struct Service {
    pub identity: Identity,
    pub lanes: Arc<Lanes>,
    pub stopping: watch::Receiver<bool>,
    pub requests: Arc<AtomicU64>,
    pub allow_drills: bool,
}

impl Service {
    pub fn lane_with(&self, hash: &str) -> Result<(Arc<Lane>, Arc<Contents>), Status> {
        self.lanes_with(hash).next().ok_or_else(|| Status::not_found("no model here has that hash"))
    }

    pub fn answer(&self, request: Request<GenerateRequest>, purpose: Purpose) -> Response<Answer> {
        let phases = match purpose {
            Purpose::Serve | Purpose::Alone => Phases::begin(&request, &self.identity.name),
            Purpose::Audit => Phases::default(),
        };
        let answer = self.order(request.into_inner(), purpose).unwrap_or_else(Answer::ended);
        Response::new(answer.traced_by(phases))
    }

    fn lanes_with(&self, hash: &str) -> impl Iterator<Item = (Arc<Lane>, Arc<Contents>)> {
        let lanes = self.lanes.in_service().into_iter();
        let read = lanes.filter_map(|lane| Some((lane.clone(), lane.contents.borrow().clone()?)));
        read.filter(move |(_, contents)| contents.hash == hash)
    }

    fn order(&self, request: GenerateRequest, purpose: Purpose) -> Result<Answer, End> {
        if *self.stopping.borrow() {
            return Err(convert::not_ready("the node is stopping"));
        }
        let ready = self.lanes_with(&request.content_hash).find_map(|(lane, contents)| {
            let (state, context) = lane.report.read(|status| (status.state(), status.context));
            (state == ModelState::Ready).then_some((lane, contents, context as usize))
        });
        let (lane, contents, context) =
            ready.ok_or_else(|| convert::not_ready("no engine here is running that model"))?;
        let ticket = (request.request_id.clone(), purpose);
        let request = convert::request(request, &contents.card.end_tokens)
            .and_then(|request| request.checked(context, contents.vocab))
            .map_err(|refusal| convert::refusal(&refusal))?;
        let id = RequestId(self.requests.fetch_add(1, Ordering::Relaxed));
        Ok(Answer::order(id, ticket, request, &lane.orders))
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
        let (_, contents) = self.lane_with(&request.get_ref().content_hash)?;
        Ok(Response::new(convert::card(&contents)))
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Answer>, Status> {
        Ok(self.answer(request, Purpose::Serve))
    }
}
