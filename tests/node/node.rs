//! A node's process, and calls to it.

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use lazaret_proto::care_client::CareClient;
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
    lazaret.args([command, "--threads", "1"]).args(args);
    if !args.contains(&"--device") {
        lazaret.args(["--device", "cpu"]);
    }
    // A node remembers, so each has a folder of its own: beside its model, and deleted with it.
    let model = args.iter().position(|&arg| arg == "--model").map(|at| PathBuf::from(args[at + 1]));
    let beside = model.filter(|model| model.exists()).map(|model| model.with_file_name("data"));
    lazaret.env("LAZARET_DATA_DIR", beside.unwrap_or(env!("CARGO_TARGET_TMPDIR").into()));
    lazaret.env("LAZARET_LOG", std::env::var("LAZARET_LOG").unwrap_or("warn".into()));
    lazaret.stdin(Stdio::null()).kill_on_drop(true);
    lazaret
}

/// What a command that must fail has to say.
pub async fn failure(command: &str, args: &[&str]) -> String {
    let output = timeout(PATIENCE, lazaret(command, args).output()).await.unwrap().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Nodes' logs are shown only if LAZARET_LOG asks for them.
fn log() -> Stdio {
    if std::env::var_os("LAZARET_LOG").is_some() { Stdio::inherit() } else { Stdio::null() }
}

pub fn signal(pid: Option<u32>, signal: Signal) {
    kill_process(Pid::from_raw(pid.unwrap() as i32).unwrap(), signal).unwrap();
}

/// One node that is ready, with one model and one coordinator.
pub struct Rig {
    pub coordinator: Mock,
    pub process: Child,
    pub client: NodeClient<Channel>,
    pub care: CareClient<Channel>,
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
        Self::start_with(TinyModel::new(1), args, &[]).await
    }

    pub async fn start_with(model: TinyModel, args: &[&str], env: &[(&str, PathBuf)]) -> Self {
        let coordinator = Mock::start().await;
        let own = ["--join", &coordinator.address, "--model", &model.arg()];
        let mut node = lazaret("node", &[&own, args].concat());
        let process = node.envs(env.to_vec()).stderr(log()).spawn().unwrap();
        let (status, channel) = (coordinator.ready_after(0).await, coordinator.dial().await);
        let client = lazaret_proto::node_client(channel.clone());
        Self {
            coordinator,
            process,
            client,
            care: lazaret_proto::care_client(channel),
            status,
            model,
        }
    }

    /// `kill -9`, and a new start with a coordinator that knows nothing.
    pub async fn restart(mut self, args: &[&str]) -> Self {
        self.process.kill().await.unwrap();
        Self::start_with(self.model, args, &[]).await
    }

    pub fn data_dir(&self) -> PathBuf {
        self.model.path().with_file_name("data")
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
        Answer::begin(self.client.clone().generate(request).await.unwrap().into_inner()).await
    }

    pub async fn answer(&self, request: GenerateRequest) -> Answer {
        self.begin(request).await.read_to(usize::MAX).await
    }

    pub async fn exit(&mut self) -> ExitStatus {
        timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap()
    }
}

impl Answer {
    pub async fn begin(replies: Streaming<GenerateReply>) -> Self {
        let mut answer =
            Self { replies, plan_hash: None, cached_tokens: None, tokens: Vec::new(), end: None };
        answer.read_one().await;
        answer
    }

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
