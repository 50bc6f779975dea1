//! A chat with one of the fleet's models, over the route that any client uses.

use std::io::{BufRead, BufReader, Read};

use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use ureq::Body;
use ureq::http::{Method, Response};

use super::{Client, ClientError, printable};

/// Far more than any event holds.
const LONGEST_LINE: u64 = 1 << 20;

pub struct Conversation {
    client: Client,
    pub model: String,
    settings: ChatSettings,
    messages: Vec<Value>,
}

/// What is not given is left to the model.
#[derive(Serialize)]
pub struct ChatSettings {
    #[serde(skip)]
    pub system: Option<String>,
    pub max_tokens: Option<u32>,
    pub temperature: Option<f32>,
    pub seed: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub enum Piece {
    /// The node that began the answer.
    Node(String),
    Reasoning(String),
    Content(String),
    FinishReason(String),
    Usage(Value),
}

type Pieces = Sender<Result<Piece, ClientError>>;

impl Conversation {
    /// With no `model`, the fleet must have only one.
    pub fn open(
        client: Client,
        model: Option<String>,
        settings: ChatSettings,
    ) -> Result<Self, ClientError> {
        let listing = accepted(client.send(Method::GET, "/v1/models", None)?)?;
        let listing = json_of(listing);
        let entries = listing["data"].as_array().into_iter().flatten();
        let served: Vec<_> = entries.filter_map(|entry| entry["id"].as_str()).collect();
        let model = match (model, &served[..]) {
            (Some(model), _) => model,
            (None, [only]) => (*only).into(),
            (None, []) => return Err(refused("no model is ready: `lazaret models` says why")),
            (None, _) => {
                return Err(refused(&format!("choose a --model from {}", served.join(", "))));
            }
        };
        Ok(Self { client, model, settings, messages: Vec::new() })
    }

    /// The answer as it comes. Dropping the receiver cancels it, as of its next token or keep-alive.
    pub fn ask(&self, question: &str) -> Receiver<Result<Piece, ClientError>> {
        let system = self.settings.system.iter().map(|text| message("system", text));
        let messages = system.chain(self.messages.clone()).chain([message("user", question)]);
        let mut request = json!(self.settings);
        request["model"] = json!(self.model);
        request["messages"] = messages.collect();
        request["stream"] = json!(true);
        request["stream_options"] = json!({ "include_usage": true });

        let (client, (pieces, received)) = (self.client.clone(), channel(64));
        std::thread::spawn(move || {
            if let Err(error) = answer(&client, request, &pieces) {
                let _ = pieces.blocking_send(Err(error));
            }
        });
        received
    }

    pub fn remember(&mut self, question: &str, answer: &str) {
        self.messages.extend([message("user", question), message("assistant", answer)]);
    }

    pub fn forget(&mut self) {
        self.messages.clear();
    }
}

fn answer(client: &Client, request: Value, pieces: &Pieces) -> Result<(), ClientError> {
    let response = accepted(client.send(Method::POST, "/v1/chat/completions", Some(request))?)?;
    let node = response.headers().get("x-lazaret-node").and_then(|name| name.to_str().ok());
    if let Some(node) = node {
        let _ = pieces.blocking_send(Ok(Piece::Node(node.into())));
    }
    relay(BufReader::new(response.into_body().into_reader()), pieces)
}

fn relay(mut events: impl BufRead, pieces: &Pieces) -> Result<(), ClientError> {
    let cut_short = || refused("the connection ended before the answer did");
    while !pieces.is_closed() {
        let mut line = String::new();
        let read = events.by_ref().take(LONGEST_LINE).read_line(&mut line);
        if read.is_err() || !line.ends_with('\n') {
            return Err(cut_short());
        }
        let chunk: Value = match line.trim_end().strip_prefix("data: ") {
            Some("[DONE]") => break,
            Some(data) => serde_json::from_str(data).map_err(|_| cut_short())?,
            None => continue,
        };
        if let Some(why) = chunk["error"]["message"].as_str() {
            return Err(refused(why));
        }
        let choice = &chunk["choices"][0];
        let text = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(String::from);
        let found = [
            text(&choice["delta"]["reasoning_content"]).map(Piece::Reasoning),
            text(&choice["delta"]["content"]).map(Piece::Content),
            text(&choice["finish_reason"]).map(Piece::FinishReason),
            chunk["usage"].is_object().then(|| Piece::Usage(chunk["usage"].clone())),
        ];
        found.into_iter().flatten().for_each(|piece| drop(pieces.blocking_send(Ok(piece))));
    }
    Ok(())
}

fn accepted(response: Response<Body>) -> Result<Response<Body>, ClientError> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let error = json_of(response)["error"].take();
    let advice = match error["code"].as_str() {
        _ if status == 401 => " Give one with --api-key or LAZARET_API_KEY.",
        Some("context_length_exceeded") => " Send less, or in a conversation, /clear.",
        _ => "",
    };
    Err(refused(&match error["message"].as_str() {
        Some(why) => format!("{why}{advice}"),
        None => format!("the server answered {status}: check --url or LAZARET_URL"),
    }))
}

fn json_of(mut response: Response<Body>) -> Value {
    let bytes = response.body_mut().read_to_vec().unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn refused(why: &str) -> ClientError {
    ClientError::Refused(printable(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HI: &str = ": keep-alive\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n";

    #[test]
    fn an_answer_that_does_not_reach_its_end_is_an_error() {
        for (ending, outcome) in [
            ("data: [DONE]\n\n", None),
            ("", Some("the connection ended before the answer did")),
            ("data: {\"choi", Some("the connection ended before the answer did")),
            ("data: {\"error\":{\"message\":\"No\\u001b.\"}}\n\n", Some(r"No\u{1b}.")),
        ] {
            let (pieces, mut received) = channel(4);
            let error = relay(format!("{HI}{ending}").as_bytes(), &pieces).err();
            assert_eq!(error.map(|it| it.to_string()).as_deref(), outcome);
            assert_eq!(received.try_recv().unwrap().unwrap(), Piece::Content("Hi".into()));
        }
    }
}
