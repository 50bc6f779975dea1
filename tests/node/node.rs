//! A node's process, and calls to it.

use std::process::{ExitStatus, Stdio};

use lazaret_proto::generate_reply::End;
use lazaret_proto::node_client::NodeClient;
use lazaret_proto::{GenerateReply, GenerateRequest, ModelStatus, Sampling, Token};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tonic::Streaming;
use tonic::transport::Channel;

use crate::coordinator::{Mock, PATIENCE};
use crate::model::{POISON, TinyModel};

pub fn lazaret(command: &str, args: &[&str]) -> Command {
    let mut lazaret = Command::new(env!("CARGO_BIN_EXE_lazaret"));
    lazaret.args([command, "--device", "cpu", "--threads", "1"]).args(args);
    lazaret.env("LAZARET_LOG", "warn").stdin(Stdio::null()).kill_on_drop(true);
    lazaret
}

/// What a command that must fail has to say.
pub async fn failure(command: &str, args: &[&str]) -> String {
    let output = timeout(PATIENCE, lazaret(command, args).output()).await.unwrap().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

pub fn signal(pid: Option<u32>, signal: Signal) {
    kill_process(Pid::from_raw(pid.unwrap() as i32).unwrap(), signal).unwrap();
}

/// One node that is ready, with one model and one coordinator.
pub struct Rig {
    pub coordinator: Mock,
    pub process: Child,
    pub client: NodeClient<Channel>,
    /// As it was when first ready.
    pub status: ModelStatus,
    pub model: TinyModel,
}

pub struct Answer {
    replies: Streaming<GenerateReply>,
    pub plan_hash: Option<String>,
    pub cached_tokens: Option<u32>,
    pub tokens: Vec<Token>,
    pub end: Option<End>,
}

impl Rig {
    pub async fn start(args: &[&str]) -> Self {
        let (coordinator, model) = (Mock::start().await, TinyModel::new(1));
        let mut node = lazaret("node", &["--join", &coordinator.address, "--model", &model.arg()]);
        let process = node.args(args).stderr(Stdio::null()).spawn().unwrap();
        let (status, client) = (coordinator.ready_after(0).await, coordinator.dial().await);
        Self { coordinator, process, client, status, model }
    }

    /// Sampled, with penalties, and with no end but `max_tokens`.
    pub fn request(&self, max_tokens: u32) -> GenerateRequest {
        let sampling = Sampling {
            temperature: 1.0,
            top_p: 0.95,
            repetition_penalty: 1.1,
            presence_penalty: 0.1,
            seed: 5,
            top_logprobs: 20,
            ..Sampling::default()
        };
        GenerateRequest {
            content_hash: self.status.content_hash.clone(),
            prompt: (0..100).map(|at| at % 50 + 1).collect(),
            sampling: Some(sampling),
            logit_bias: [(POISON, f32::NEG_INFINITY)].into(),
            max_tokens,
            ignore_eos: true,
            ..GenerateRequest::default()
        }
    }

    /// Returns once the request is queued or refused.
    pub async fn begin(&self, request: GenerateRequest) -> Answer {
        let replies = self.client.clone().generate(request).await.unwrap().into_inner();
        let mut answer =
            Answer { replies, plan_hash: None, cached_tokens: None, tokens: Vec::new(), end: None };
        answer.read_one().await;
        answer
    }

    pub async fn answer(&self, request: GenerateRequest) -> Answer {
        self.begin(request).await.read_to(usize::MAX).await
    }

    pub async fn exit(&mut self) -> ExitStatus {
        timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap()
    }
}

impl Answer {
    /// Reads until it has this many tokens, or has ended.
    pub async fn read_to(mut self, tokens: usize) -> Self {
        while self.end.is_none() && self.tokens.len() < tokens {
            self.read_one().await;
        }
        self
    }

    async fn read_one(&mut self) {
        let reply = timeout(PATIENCE, self.replies.message()).await.unwrap().unwrap().unwrap();
        self.plan_hash = reply.plan_hash.or(self.plan_hash.take());
        self.cached_tokens = reply.cached_tokens.or(self.cached_tokens);
        self.tokens.extend(reply.tokens);
        self.end = reply.end;
    }
}
