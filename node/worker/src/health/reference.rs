//! The CPU's answers to the canaries, which a new plan is judged against.
//!
//! They come from an engine of their own, at a low priority, that sees no GPU and no drill. They
//! depend on the model alone, so they are kept on disk and serve every later build and driver.

use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use lazaret_backend::{Flags, KvRequest};
use lazaret_check::canary::{Answers, Canaries};
use lazaret_engine::{Event, RequestId};
use lazaret_loader::DeviceChoice;
use tokio::sync::Mutex;
use tracing::{info, warn};

use crate::home::keep;
use crate::messages::{FromEngine, Launch, ToEngine};
use crate::process::EngineProcess;

/// So that the nodes of one process compute each reference once, and one at a time.
static COMPUTING: Mutex<()> = Mutex::const_new(());

/// The answers, or why there are none.
pub(crate) type Reference = Shared<BoxFuture<'static, Result<Answers, String>>>;

pub(crate) struct Referee {
    pub launch: Launch,
    pub content_hash: String,
    pub folder: Option<PathBuf>,
}

impl Referee {
    /// Nothing is done until it is first awaited. From then on, it goes on by itself.
    pub fn reference(&self, canaries: Canaries, flags: Flags) -> Reference {
        let mut launch = Launch {
            background: true,
            needs_gpu: false,
            allow_drills: false,
            ..self.launch.clone()
        };
        let options = &mut launch.options;
        let depth = canaries.depth();
        options.kv = KvRequest { context: Some(depth), tokens: Some(depth + 2048) };
        options.threads = std::thread::available_parallelism().ok().map(|n| n.get().div_ceil(2));
        (options.device, options.flags) = (DeviceChoice::Cpu, flags);

        let question = (&self.content_hash, options.rope_scaling, &options.flags, canaries.id());
        let name = blake3::hash(&postcard::to_stdvec(&question).unwrap_or_default());
        let path = self.folder.as_ref().map(|folder| folder.join(&name.to_hex()[..32]));
        let find = async move {
            let _turn = COMPUTING.lock().await;
            let kept = path.as_ref().and_then(|path| std::fs::read(path).ok());
            if let Some(answers) = kept.and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
                return Ok(answers);
            }
            info!("computing the CPU reference, once for this model");
            let answers = compute(&launch, &canaries).await;
            match (&answers, path) {
                (Ok(answers), Some(path)) => {
                    keep(&path, &postcard::to_stdvec(answers).unwrap_or_default())
                }
                (Ok(_), None) => {}
                (Err(why), _) => warn!("new plans cannot be checked against the CPU: {why}"),
            }
            answers
        };
        async { tokio::spawn(find).await.map_err(|error| error.to_string())? }.boxed().shared()
    }
}

async fn compute(launch: &Launch, canaries: &Canaries) -> Result<Answers, String> {
    let requests = (0..).map(RequestId).zip(canaries.requests().iter().cloned()).collect();
    let mut process = EngineProcess::spawn().map_err(|error| error.to_string())?;
    process.pipe.send(launch).map_err(|error| error.to_string())?;
    process.pipe.send(&ToEngine::AddAll(requests)).map_err(|error| error.to_string())?;
    let mut answers = vec![Vec::new(); canaries.requests().len()];
    let mut unfinished = answers.len();
    while unfinished > 0 {
        let events = match process.pipe.receive().await {
            Ok(FromEngine::Progress(events, ..)) => events,
            Ok(FromEngine::CannotLoad(failure)) => return Err(failure.to_string()),
            Ok(FromEngine::Failed(fault)) => return Err(fault.to_string()),
            Ok(FromEngine::Refused(_, refusal)) => return Err(refusal.to_string()),
            Ok(_) => continue,
            Err(error) => return Err(process.crash(error).await.0.detail),
        };
        for (RequestId(index), event) in events {
            match (event, answers.get_mut(index as usize)) {
                (Event::Token(sampled), Some(answer)) => answer.push(sampled),
                (Event::Finished(_), _) => unfinished -= 1,
                _ => {}
            }
        }
    }
    process.end().await;
    Ok(answers)
}
