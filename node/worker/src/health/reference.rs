//! The CPU's answers to the canaries, which a new plan is judged against.
//!
//! They come from an engine of their own, at a low priority, that sees no GPU and no drill. They
//! depend on the model alone, so they are kept on disk for every later build and driver, and
//! passed round the fleet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lazaret_backend::{BackendKind, Flags, KvRequest};
use lazaret_check::canary::{Answers, Canaries, Referee, Route};
use lazaret_engine::Request;
use lazaret_loader::{DeviceChoice, Sharing};
use tokio::time::Instant;
use tracing::{info, warn};

use super::sharing::Exchange;
use crate::home::keep;
use crate::messages::{Launch, Ready};
use crate::solo::Solo;

/// So that the nodes of one process compute each reference once, and one at a time.
static COMPUTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// By then there may be memory for it, or another node may have it.
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// It gives way to every other process, so a long step is no sign of a hang.
const STEP_TIMEOUT: Duration = Duration::from_secs(3600);

/// The answers, or why there are none.
pub(crate) type Reference = Shared<BoxFuture<'static, Result<Answers, String>>>;

/// One model's references.
#[derive(Clone)]
pub(crate) struct References {
    launch: Launch,
    is_native: bool,
    content_hash: String,
    folder: Option<PathBuf>,
    exchange: Exchange,
    /// By key, each with when it was first asked for.
    asked: Arc<Mutex<HashMap<String, (Reference, Instant)>>>,
}

impl References {
    /// `launch` and `ready` are those of the engine that is to be judged.
    pub fn new(
        launch: &Launch,
        ready: &Ready,
        content_hash: String,
        folder: Option<PathBuf>,
        exchange: Exchange,
    ) -> Self {
        let mut launch = launch.clone();
        (launch.background, launch.needs_gpu, launch.allow_drills) = (true, false, false);
        (launch.options.device, launch.step_timeout) = (DeviceChoice::Cpu, Some(STEP_TIMEOUT));
        (launch.options.sharing, launch.options.memory_limit) = (Sharing::default(), None);
        // A GPU's engine needs a core or two. One on the CPU needs them all.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let spare = if ready.hardware { cores.saturating_sub(2) } else { 0 };
        launch.options.threads = Some(spare.max(cores.div_ceil(2)));
        let is_native = ready.device.backend.keeps_bits();
        Self { launch, is_native, content_hash, folder, exchange, asked: Arc::default() }
    }

    /// Nothing is done until it is first awaited. From then on, it goes on by itself.
    pub fn get(&self, canaries: &Canaries, route: Route) -> Reference {
        let mut launch = self.launch.clone();
        let (options, depth) = (&mut launch.options, canaries.depth());
        options.kv = KvRequest { context: Some(depth), tokens: Some(depth + 2048) };
        options.flags = match route {
            Route::Tuned => Flags::default(),
            Route::Plain => Flags::all_off(BackendKind::Cpu),
        };
        let question = (&self.content_hash, options.rope_scaling, &options.flags, canaries.id());
        let mut question = postcard::to_stdvec(&question).unwrap_or_default();
        question.extend(b"llama-server".iter().filter(|_| !self.is_native));
        let key = blake3::hash(&question).to_hex()[..32].to_owned();

        let mut asked = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        asked.retain(|_, (it, when)| {
            !matches!(it.peek(), Some(Err(_))) || when.elapsed() < RETRY_AFTER
        });
        let begin = || {
            let find = self.clone().find(key.clone(), launch, canaries.clone(), route);
            let found = async { tokio::spawn(find).await.map_err(|error| error.to_string())? };
            (found.boxed().shared(), Instant::now())
        };
        asked.entry(key.clone()).or_insert_with(begin).0.clone()
    }

    /// On disk, or else in the fleet, or else by computing it.
    async fn find(
        self,
        key: String,
        launch: Launch,
        canaries: Canaries,
        route: Route,
    ) -> Result<Answers, String> {
        let path = self.folder.as_ref().map(|folder| folder.join(&key));
        let decode = |bytes: &[u8]| postcard::from_bytes(bytes).ok().filter(|a| canaries.fit(a));
        let kept = || decode(&std::fs::read(path.as_ref()?).ok()?);
        if let Some(answers) = kept() {
            return Ok(answers);
        }
        let _turn = COMPUTING.lock().await;
        if let Some(answers) = kept() {
            return Ok(answers);
        }
        let what = match route {
            Route::Tuned => "the CPU reference",
            Route::Plain => "the model's noise",
        };
        let (depth, began) = (canaries.depth(), Instant::now());
        let answers = match self.exchange.fetch(&key).await.as_deref().and_then(decode) {
            Some(answers) => answers,
            None => {
                info!("computing {what} to a depth of {depth}, once for this model");
                // In a prompt, hundreds of forced tokens share each read of the weights.
                let requests = match self.is_native {
                    true => vec![canaries.as_prompts()],
                    false => canaries.requests().chunks(1).map(<[_]>::to_vec).collect(),
                };
                let computed = self.exchange.claim_during(&key, compute(&launch, requests)).await;
                let answers = computed.inspect_err(|why| warn!("cannot compute {what}: {why}"))?;
                info!("{what} took {:.1?}", began.elapsed());
                answers
            }
        };
        let bytes = postcard::to_stdvec(&answers).unwrap_or_default();
        path.iter().for_each(|path| keep(path, &bytes));
        self.exchange.offer(&key, bytes).await;
        Ok(answers)
    }
}

impl Referee for References {
    type Halt = Infallible;

    async fn reference(
        &mut self,
        canaries: &Canaries,
        route: Route,
    ) -> Result<Result<Answers, String>, Infallible> {
        Ok(self.get(canaries, route).await)
    }
}

async fn compute(launch: &Launch, batches: Vec<Vec<Request>>) -> Result<Answers, String> {
    let (mut engine, mut answers) = (Solo::start(launch, |_| ()).await?, Vec::new());
    for requests in batches {
        answers.extend(engine.run(&launch.options.flags, requests).await?.answers);
    }
    engine.end().await;
    Ok(answers)
}
