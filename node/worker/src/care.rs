//! The calls by which a coordinator checks a node and tests it.

use std::sync::Arc;

use lazaret_backend::{BackendKind, FlagError, Flags, TokenId};
use lazaret_check::{Drill, Mischief};
use lazaret_proto::care_server::Care;
use lazaret_proto::{
    Accusation, Done, DrillKind, DrillRequest, GenerateRequest, Orders, Qualification,
    QualifyRequest, ReadRequest, Readings, RetryRequest, accusation,
};
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use crate::answer::Answer;
use crate::convert;
use crate::health::{Charge, Summons};
use crate::job::Purpose;
use crate::lanes::Lane;
use crate::service::Service;

const DEFAULT_DRIFT: f64 = 1.0;
const DEFAULT_SLOWNESS: f64 = 10.0;
const MOST_BY: f64 = 1e4;

/// What a supervisor is asked that is not a request.
pub(crate) enum Errand {
    Obey(Arc<Orders>),
    Read {
        run_canaries: bool,
        reply: oneshot::Sender<Readings>,
    },
    Qualify(Summons),
    Retry,
    /// The device has been reset under another model.
    Wake,
    /// The reset that it answers for has ended that model's engine too.
    Bystander(String),
    /// It is about to be unloaded, so an open incident is to be closed.
    Adjourn,
    /// None clears them all.
    Drill(Option<Drill>),
    Accuse {
        plan_hash: String,
        detail: String,
        charge: Charge,
    },
}

#[tonic::async_trait]
impl Care for Service {
    type ReplayStream = Answer;
    type GenerateAloneStream = Answer;

    async fn replay(&self, request: Request<GenerateRequest>) -> Result<Response<Answer>, Status> {
        let mut request = request.into_inner();
        request.cache_salt = vec![0; 16];
        getrandom::fill(&mut request.cache_salt).map_err(|e| Status::internal(e.to_string()))?;
        Ok(self.answer(Request::new(request), Purpose::Audit))
    }

    async fn generate_alone(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Answer>, Status> {
        Ok(self.answer(request, Purpose::Alone))
    }

    async fn accuse(&self, request: Request<Accusation>) -> Result<Response<Done>, Status> {
        let Accusation { content_hash, plan_hash, detail, fault } = request.into_inner();
        let (lane, contents) = self.lane_with(&content_hash)?;
        let charge = match fault {
            Some(accusation::Fault::SlowerBy(times)) if times > 1.0 => Charge::SlowerBy(times),
            Some(accusation::Fault::WrongAnswer(request)) => {
                let (id, context) = (request.request_id.clone(), lane.report.read(|s| s.context));
                let request = convert::request(request, &contents.card.end_tokens)
                    .and_then(|request| request.checked(context as usize, contents.vocab))
                    .map_err(|refusal| Status::invalid_argument(refusal.to_string()))?;
                Charge::WrongAnswer(id, Box::new(request))
            }
            _ => return Err(Status::invalid_argument("the accusation names no fault")),
        };
        lane.send(Errand::Accuse { plan_hash, detail, charge });
        Ok(Response::new(Done {}))
    }

    async fn retry(&self, _: Request<RetryRequest>) -> Result<Response<Done>, Status> {
        self.lanes.in_service().iter().for_each(|lane| lane.send(Errand::Retry));
        Ok(Response::new(Done {}))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Result<Response<Readings>, Status> {
        let ReadRequest { content_hash, run_canaries } = request.into_inner();
        let (reply, readings) = oneshot::channel();
        self.lane_with(&content_hash)?.0.send(Errand::Read { run_canaries, reply });
        readings.await.map(Response::new).map_err(|_| Status::unavailable("the node is stopping"))
    }

    async fn qualify(
        &self,
        request: Request<QualifyRequest>,
    ) -> Result<Response<Qualification>, Status> {
        let (request, (reply, qualification)) = (request.into_inner(), oneshot::channel());
        let (lane, _) = self.lane_with(&request.content_hash)?;
        if let Err(plain @ FlagError::Plain(_)) = Flags::default().set(&request.kernel, false) {
            return Err(Status::invalid_argument(plain.to_string()));
        }
        lane.send(Errand::Qualify(Summons { request, reply }));
        let busy = "the model is not healthy, is being qualified, or had its flags changed";
        qualification.await.map_err(|_| Status::unavailable(busy))?.map(Response::new)
    }

    async fn drill(&self, request: Request<DrillRequest>) -> Result<Response<Done>, Status> {
        let (request, node) = (request.into_inner(), &self.identity.name);
        // A node that was restarted without the option can still be rid of a drill's remedies.
        if !self.allow_drills && request.kind() != DrillKind::Clear {
            let advice = format!("{node} takes no drills: start it with --allow-drills");
            return Err(Status::permission_denied(advice));
        }
        let drill = drill(&request).map_err(Status::invalid_argument)?;
        let mut lanes = self.lanes.in_service();
        lanes.retain(|lane| request.model.as_ref().is_none_or(|model| lane.name == *model));
        if let Some(model) = request.model.as_ref().filter(|_| lanes.is_empty()) {
            return Err(Status::invalid_argument(format!("{node} has no model {model:?}")));
        }
        if lanes.is_empty() && drill.is_some() {
            return Err(Status::invalid_argument(format!("{node} has no model yet")));
        }
        let lacks = |lane: &Lane, kernel: &String| {
            let tuned = |kind: BackendKind| kind.tuned().iter().any(|v| v.name == kernel);
            let listed =
                lane.report.read(|s| s.kernels.is_empty() || s.kernels.contains_key(kernel));
            BackendKind::ALL.into_iter().any(tuned) && !listed
        };
        if let Some(kernel) = request.kernel.filter(|k| lanes.iter().all(|lane| lacks(lane, k))) {
            return Err(Status::invalid_argument(format!(
                "{node}'s device has no kernel {kernel}"
            )));
        }
        lanes.iter().for_each(|lane| lane.send(Errand::Drill(drill.clone())));
        Ok(Response::new(Done {}))
    }
}

fn drill(request: &DrillRequest) -> Result<Option<Drill>, String> {
    let by = |default, least| match request.by.unwrap_or(default) {
        by if by > least && by <= MOST_BY => Ok(by),
        by => Err(format!("--by is {by}: it must be above {least} and at most {MOST_BY}")),
    };
    let mischief = match request.kind() {
        DrillKind::Unspecified => return Err("this node does not know that drill".into()),
        DrillKind::Clear => return Ok(None),
        DrillKind::Drift => Mischief::Drift(by(DEFAULT_DRIFT, 0.0)?),
        DrillKind::Slow => Mischief::Slow(by(DEFAULT_SLOWNESS, 1.0)?),
        _ if request.by.is_some() => return Err("only drift and slow take --by".into()),
        DrillKind::DeviceLost => Mischief::DeviceLost,
        DrillKind::Hang => Mischief::Hang,
        DrillKind::Crash => Mischief::Crash,
        DrillKind::Nan => Mischief::Nan,
    };
    let rate = request.rate.unwrap_or(1.0);
    if !(rate > 0.0 && rate <= 1.0) {
        return Err(format!("--rate is {rate}: it must be above 0 and at most 1"));
    }
    if let Some(kernel) = &request.kernel {
        Flags::default().set(kernel, true).map_err(|error| error.to_string())?;
    }
    Ok(Some(Drill {
        mischief,
        kernel: request.kernel.clone(),
        rate,
        past_depth: request.past_depth() as usize,
        min_batch: request.min_batch() as usize,
        on_token: request.on_token.map(TokenId),
    }))
}
