//! Both ends of `bench/coordinator.py`: a node that answers at once, and a client that times it.
//!
//! `node URL` joins a coordinator, and gives the same answers over HTTP at a port that it prints.
//! `first URL`, `relay URL` and `hold URL STREAMS` each print one number.

use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::future::{pending, try_join_all};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use lazaret_proto::*;
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status};

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// An answer that may be this long has one token and then stays open.
const HELD: u32 = 9999;
const FIRST_TOKEN_SAMPLES: usize = 2000;
const RELAY_STREAMS: usize = 64;
const RELAY_TOKENS: u32 = 1000;
const RELAY_TIME: Duration = Duration::from_secs(5);

struct InstantNode;

#[derive(Clone)]
struct Asker(Client<HttpConnector, Body>, String);

#[tokio::main]
async fn main() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["node", url] => node(url).await,
        ["first", url] => first(Asker::new(url)).await,
        ["relay", url] => relay(Asker::new(url)).await,
        ["hold", url, streams] => hold(Asker::new(url), streams.parse()?).await,
        _ => Err("this is run by bench/coordinator.py".into()),
    }
}

/// One message a token, each after a yield, as an engine's would be.
fn answer(max_tokens: u32) -> impl Stream<Item = ()> {
    stream::iter(0..max_tokens).then(move |index| async move {
        match index {
            0 => {}
            _ if max_tokens == HELD => pending().await,
            _ => tokio::task::yield_now().await,
        }
    })
}

async fn node(url: &str) -> Outcome<()> {
    let (grpc, http) =
        (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
    let port = grpc.local_addr()?.port().into();
    println!("http://{}", http.local_addr()?);
    tokio::spawn(serve_node(grpc, InstantNode, pending()));
    let routes =
        Router::new().route("/health", get(async || "")).route("/v1/completions", post(complete));
    let http = http.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(http, routes).into_future());

    let hello = Hello {
        protocol: PROTOCOL,
        oldest_protocol: OLDEST_PROTOCOL,
        name: "instant".into(),
        port,
        ..Hello::default()
    };
    let model = ModelStatus {
        name: "m".into(),
        content_hash: "files".into(),
        state: ModelState::Ready.into(),
        context: 2 * HELD,
        ..ModelStatus::default()
    };
    let status = NodeStatus { models: vec![model], ..NodeStatus::default() };
    let bodies = [node_message::Body::Hello(hello), node_message::Body::Status(status)];
    let messages = stream::iter(bodies.map(|body| NodeMessage { body: Some(body) }));
    let mut coordinator = coordinator_client(endpoint(url)?.connect().await?);
    let _link = coordinator.join(messages.chain(stream::pending())).await?;
    pending().await
}

async fn complete(Json(request): Json<Value>) -> impl axum::response::IntoResponse {
    let choice = json!({ "index": 0, "text": "~", "logprobs": null, "finish_reason": null });
    let chunk = json!({
        "id": format!("cmpl-{:032}", 0), "object": "text_completion", "created": 1_700_000_000,
        "model": "m", "system_fingerprint": "", "choices": [choice],
    });
    let event = axum::body::Bytes::from(format!("data: {chunk}\n\n"));
    let events = answer(request["max_tokens"].as_u64().unwrap_or(1) as u32)
        .map(move |()| event.clone())
        .chain(stream::iter(["data: [DONE]\n\n".into()]));
    ([("content-type", "text/event-stream")], Body::from_stream(events.map(Ok::<_, Infallible>)))
}

#[tonic::async_trait]
impl node_server::Node for InstantNode {
    type GenerateStream = BoxStream<'static, Result<GenerateReply, Status>>;

    async fn identify(&self, _: Request<IdentifyRequest>) -> Result<Response<Identity>, Status> {
        Ok(Identity::default().into())
    }

    async fn get_model_card(
        &self,
        _: Request<ModelCardRequest>,
    ) -> Result<Response<ModelCard>, Status> {
        let vocab: Map<_, _> =
            (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte.into())).collect();
        let model = json!({ "type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true });
        let tokenizer = json!({ "model": model, "decoder": { "type": "ByteFallback" } });
        let tokenizer_json = tokenizer.to_string();
        Ok(ModelCard { tokenizer_json, vocabulary: 256, ..ModelCard::default() }.into())
    }

    async fn generate(
        &self,
        request: Request<GenerateRequest>,
    ) -> Result<Response<Self::GenerateStream>, Status> {
        let tokens = vec![Token { id: b'~'.into(), ..Token::default() }];
        let reply = GenerateReply { tokens, ..GenerateReply::default() };
        let replies = answer(request.get_ref().max_tokens).map(move |()| Ok(reply.clone()));
        Ok(Response::new(replies.boxed()))
    }
}

impl Asker {
    fn new(url: &str) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(Client::builder(TokioExecutor::new()).build(connector), url.into())
    }

    /// Returns at the first token, with the tokens so far and the rest of the answer.
    async fn ask(&self, max_tokens: u32) -> Outcome<(usize, BodyDataStream)> {
        let prompt = "Why is the sky blue?";
        let body =
            json!({ "model": "m", "prompt": prompt, "stream": true, "max_tokens": max_tokens });
        let request = axum::http::Request::post(format!("{}/v1/completions", self.1))
            .header("content-type", "application/json")
            .body(Body::from(body.to_string()))?;
        let mut rest = Body::new(self.0.request(request).await?.into_body()).into_data_stream();
        loop {
            match tokens_in(&rest.next().await.ok_or("an answer had no token")??) {
                0 => {}
                tokens => return Ok((tokens, rest)),
            }
        }
    }
}

fn tokens_in(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'~').count()
}

/// The median time to the first token, in milliseconds, of requests sent one after another.
async fn first(asker: Asker) -> Outcome<()> {
    let mut times = Vec::new();
    for _ in 0..FIRST_TOKEN_SAMPLES {
        let began = Instant::now();
        let (_, rest) = asker.ask(1).await?;
        times.push(began.elapsed());
        rest.count().await;
    }
    times.sort();
    println!("{}", times[times.len() / 2].as_secs_f64() * 1000.0);
    Ok(())
}

/// Tokens a second, over all streams.
async fn relay(asker: Asker) -> Outcome<()> {
    let began = Instant::now();
    let stream = |asker: Asker| async move {
        let mut total = 0;
        while began.elapsed() < RELAY_TIME {
            let (mut tokens, mut rest) = asker.ask(RELAY_TOKENS).await?;
            while let Some(bytes) = rest.next().await {
                tokens += tokens_in(&bytes?);
            }
            if tokens != RELAY_TOKENS as usize {
                return Err("an answer was not whole".into());
            }
            total += tokens;
        }
        Outcome::Ok(total)
    };
    let totals = try_join_all((0..RELAY_STREAMS).map(|_| tokio::spawn(stream(asker.clone()))));
    let total: usize = totals.await?.into_iter().sum::<Outcome<_>>()?;
    println!("{}", total as f64 / began.elapsed().as_secs_f64());
    Ok(())
}

/// Says how many streams it has open, and keeps them so until it is killed.
async fn hold(asker: Asker, streams: usize) -> Outcome<()> {
    let mut open = Vec::new();
    for _ in 0..streams {
        open.push(asker.ask(HELD).await?);
    }
    println!("{}", open.len());
    pending().await
}
