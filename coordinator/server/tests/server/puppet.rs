//! A node that does as the test says. Its model's tokens are bytes, and its template is the text.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use lazaret_proto::generate_reply::End;
use lazaret_proto::node_message::Body;
use lazaret_proto::*;
use serde_json::{Map, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::client::{Server, soon};

pub const END_TOKEN: u32 = 256;

type Reply<T> = Result<Response<T>, Status>;
type Replies = UnboundedReceiverStream<Result<GenerateReply, Status>>;

pub struct Puppet {
    pub hello: Hello,
    pub model: ModelStatus,
    pub sensors: Option<lazaret_proto::Sensors>,
    pub depot: Option<DepotStatus>,
    pub cards_sent: Arc<AtomicU32>,
    pub accusations: UnboundedReceiver<Accusation>,
    calls: UnboundedReceiver<Call>,
    link: Option<(UnboundedSender<NodeMessage>, Streaming<CoordinatorMessage>)>,
}

/// Dropping it ends the call with no last reply, as a node's death does.
pub struct Call {
    pub method: &'static str,
    pub request: GenerateRequest,
    replies: UnboundedSender<Result<GenerateReply, Status>>,
}

#[derive(Clone)]
struct Service {
    instance: u64,
    cards_sent: Arc<AtomicU32>,
    calls: UnboundedSender<Call>,
    accused: UnboundedSender<Accusation>,
}

impl Puppet {
    pub async fn new(name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (instance, cards_sent) = (port.into(), Arc::<AtomicU32>::default());
        let (sender, calls) = unbounded_channel();
        let (accused, accusations) = unbounded_channel();
        let service = Service { instance, cards_sent: cards_sent.clone(), calls: sender, accused };
        tokio::spawn(serve_node_with_care(listener, service, std::future::pending()));
        let hello = Hello {
            protocol: PROTOCOL,
            oldest_protocol: OLDEST_PROTOCOL,
            name: name.into(),
            instance,
            port: port.into(),
            ..Hello::default()
        };
        let model = ModelStatus {
            name: "m".into(),
            content_hash: "files".into(),
            plan_hash: "plan".into(),
            context: 100,
            ..ModelStatus::default()
        };
        Self {
            hello,
            model,
            sensors: None,
            depot: None,
            cards_sent,
            accusations,
            calls,
            link: None,
        }
    }

    pub async fn ready(server: &Server, name: &str) -> Self {
        Self::ready_with(server, name, |_| {}).await
    }

    pub async fn ready_with(server: &Server, name: &str, adjust: fn(&mut ModelStatus)) -> Self {
        let mut puppet = Self::new(name).await;
        adjust(&mut puppet.model);
        puppet.join(server).await.unwrap();
        puppet.report(ModelState::Ready);
        server.shows(name, "/state", "healthy").await;
        puppet
    }

    pub async fn join(&mut self, server: &Server) -> Result<(), Status> {
        let channel = endpoint(&server.url).unwrap().connect().await.unwrap();
        let (sender, messages) = unbounded_channel();
        sender.send(NodeMessage { body: Some(Body::Hello(self.hello.clone())) }).unwrap();
        let joined = coordinator_client(channel).join(UnboundedReceiverStream::new(messages)).await;
        self.link = Some((sender, joined?.into_inner()));
        self.hear().await
    }

    /// Waits for the coordinator's next message.
    pub async fn hear(&mut self) -> Result<(), Status> {
        soon(self.link.as_mut().unwrap().1.message()).await.map(drop)
    }

    /// Skips orders until some are as wanted.
    pub async fn is_ordered(&mut self, wanted: impl Fn(&Orders) -> bool) -> Orders {
        loop {
            let message = soon(self.link.as_mut().unwrap().1.message()).await.unwrap().unwrap();
            match message.body {
                Some(coordinator_message::Body::Orders(orders)) if wanted(&orders) => {
                    return orders;
                }
                _ => {}
            }
        }
    }

    pub fn stand(&mut self, standing: Standing, incidents: Vec<Incident>) {
        self.model.device = Some(Device { class: "class".into(), ..Device::default() });
        let health = self.model.health.get_or_insert_default();
        (health.standing, health.incidents) = (standing.into(), incidents);
        self.report(ModelState::Ready);
    }

    pub fn report(&mut self, state: ModelState) {
        self.model.set_state(state);
        let body = Some(Body::Status(NodeStatus {
            models: vec![self.model.clone()],
            sensors: self.sensors,
            depot: self.depot.clone(),
        }));
        self.link.as_ref().unwrap().0.send(NodeMessage { body }).unwrap();
    }

    pub async fn leave(&mut self, server: &Server) {
        self.link = None;
        server.shows(&self.hello.name, "/state", "lost").await;
    }

    pub async fn accept(&mut self) -> Call {
        let call = soon(self.calls.recv()).await.unwrap();
        call.send(GenerateReply {
            plan_hash: Some(self.model.plan_hash.clone()),
            ..Default::default()
        });
        call
    }

    pub async fn refuse(&mut self, kind: RefusalKind) {
        let refusal = Refusal { kind: kind.into(), detail: "no".into(), ..Default::default() };
        soon(self.calls.recv()).await.unwrap().end(End::Refusal(refusal));
    }
}

impl Call {
    pub fn send(&self, reply: GenerateReply) {
        self.replies.send(Ok(reply)).unwrap();
    }

    pub fn say(&self, text: impl AsRef<[u8]>) -> &Self {
        let top = vec![Candidate { id: END_TOKEN, logprob: f32::NEG_INFINITY }];
        let token = |&byte: &u8| Token { id: byte.into(), logprob: -0.5, top: top.clone() };
        let tokens = text.as_ref().iter().map(token).collect();
        self.send(GenerateReply { tokens, ..Default::default() });
        self
    }

    pub fn finish(&self) {
        let tokens = vec![Token { id: END_TOKEN, ..Token::default() }];
        let end = Some(End::Finish(Finish::EndToken.into()));
        self.send(GenerateReply { tokens, end, ..Default::default() });
    }

    pub fn crash(&self) {
        static FAULTS: AtomicU32 = AtomicU32::new(0);
        let (kind, unix_millis) = (FaultKind::Crash.into(), FAULTS.fetch_add(1, Ordering::Relaxed));
        let detail = "it was killed".into();
        self.end(End::Fault(Fault { kind, detail, unix_millis: unix_millis.into() }));
    }

    pub fn end(&self, end: End) {
        self.send(GenerateReply { end: Some(end), ..Default::default() });
    }

    /// For a call that may have been cancelled already.
    pub async fn is_cancelled_after(&self, text: &str) {
        let tokens = text.bytes().map(|byte| Token { id: byte.into(), ..Token::default() });
        let _ =
            self.replies.send(Ok(GenerateReply { tokens: tokens.collect(), ..Default::default() }));
        self.is_cancelled().await;
    }

    pub async fn is_cancelled(&self) {
        soon(self.replies.closed()).await;
    }
}

#[tonic::async_trait]
impl node_server::Node for Service {
    type GenerateStream = Replies;

    async fn identify(&self, _: Request<IdentifyRequest>) -> Result<Response<Identity>, Status> {
        Ok(Identity { instance: self.instance, ..Identity::default() }.into())
    }

    async fn get_model_card(
        &self,
        request: Request<ModelCardRequest>,
    ) -> Result<Response<ModelCard>, Status> {
        self.cards_sent.fetch_add(1, Ordering::Relaxed);
        let vocab: Map<_, _> =
            (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
        let model = json!({ "type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true });
        let tokenizer = json!({ "model": model, "decoder": { "type": "ByteFallback" } });
        let is_broken = request.get_ref().content_hash == "broken";
        Ok(Response::new(ModelCard {
            tokenizer_json: if is_broken { "{".into() } else { tokenizer.to_string() },
            chat_template: Some("{{ messages[0].content }}".into()),
            end_tokens: vec![END_TOKEN],
            vocabulary: END_TOKEN + 1,
            ..ModelCard::default()
        }))
    }

    async fn generate(&self, request: Request<GenerateRequest>) -> Reply<Replies> {
        self.take("generate", request)
    }
}

#[tonic::async_trait]
impl care_server::Care for Service {
    type ReplayStream = Replies;
    type GenerateAloneStream = Replies;

    async fn replay(&self, request: Request<GenerateRequest>) -> Reply<Replies> {
        self.take("replay", request)
    }

    async fn generate_alone(&self, request: Request<GenerateRequest>) -> Reply<Replies> {
        self.take("alone", request)
    }

    async fn accuse(&self, request: Request<Accusation>) -> Reply<Done> {
        self.accused.send(request.into_inner()).unwrap();
        Ok(Done {}.into())
    }

    async fn read(&self, _: Request<ReadRequest>) -> Result<Response<Readings>, Status> {
        Err(Status::unimplemented("a puppet keeps no readings"))
    }

    async fn qualify(
        &self,
        _: Request<lazaret_proto::QualifyRequest>,
    ) -> Reply<lazaret_proto::Qualification> {
        Err(Status::unimplemented("a puppet has no kernels"))
    }

    async fn retry(&self, _: Request<RetryRequest>) -> Reply<Done> {
        Ok(Done {}.into())
    }

    async fn drill(&self, request: Request<DrillRequest>) -> Reply<Done> {
        match request.get_ref().kind() {
            DrillKind::Clear => Ok(Done {}.into()),
            _ => Err(Status::permission_denied("start it with --allow-drills")),
        }
    }
}

impl Service {
    fn take(&self, method: &'static str, request: Request<GenerateRequest>) -> Reply<Replies> {
        let (replies, outgoing) = unbounded_channel();
        let call = Call { method, request: request.into_inner(), replies };
        self.calls.send(call).map_err(|_| Status::unavailable("the puppet is gone"))?;
        Ok(UnboundedReceiverStream::new(outgoing).into())
    }
}
