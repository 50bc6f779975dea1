//! `lazaret check`: qualifying kernels on one machine, with no cluster.
//!
//! The engine is a child process here too, so a kernel that takes it down is a finding like another.

use lazaret_backend::{Device, Flags};
use lazaret_check::blame::Case;
use lazaret_check::canary::{Answers, Canaries, Referee, Route};
use lazaret_check::qualify::{Examiner, FULL_CONTEXT, Finding, Run, Setting, Subject};
use lazaret_engine::Request;
use serde::Serialize;
use tracing::info;

use crate::health::{Exchange, References};
use crate::messages::Launch;
use crate::solo::Solo;
use crate::{Config, NodeError, home};

/// So many stages of the model's noise are measured in case they are wanted.
const STAGES_AHEAD: usize = 2;

/// What kernels are checked on.
#[derive(Clone, Debug, Serialize)]
pub struct Testbed {
    pub model: String,
    pub device: String,
    pub device_name: String,
    pub device_class: String,
    pub build: String,
}

/// One model on one device.
pub struct Checker {
    launch: Launch,
    engine: Solo,
    setting: Setting,
    references: References,
    salts: u64,
    pub testbed: Testbed,
}

impl Checker {
    /// Loads the first of the models.
    pub async fn open(config: &Config) -> Result<Self, NodeError> {
        let Some(served) = config.models.first().cloned() else {
            return Err(NodeError::Load("there is no model to check".into()));
        };
        let mut launch = Launch::new(&served.model, config);
        let fetch = tokio::task::spawn_blocking(move || lazaret_loader::fetch(&served.model));
        launch.path = fetch.await.map_err(|error| NodeError::Load(error.to_string()))??;
        // If the model cannot be read, the engine will say why.
        let trained = launch.options.read(&launch.path).map(|model| model.graph.trained_context);
        let kv = &mut launch.options.kv;
        let room = kv.tokens.unwrap_or(FULL_CONTEXT).min(trained.unwrap_or(FULL_CONTEXT));
        kv.context = kv.context.or(Some(room.min(FULL_CONTEXT)));
        kv.tokens = kv.tokens.or(kv.context.map(|context| 2 * context.min(FULL_CONTEXT) + 1024));

        let (mut content_hash, mut vocab) = (String::new(), 1);
        let engine =
            Solo::start(&launch, |read| (content_hash, vocab) = (read.hash.clone(), read.vocab));
        let engine = engine.await.map_err(NodeError::Load)?;
        let ready = engine.ready();
        let setting = ready.setting(vocab).map_err(NodeError::Load)?;
        launch.settle_on(ready);
        let folder = config.data_dir.as_deref().map(home::references);
        let references = References::new(&launch, ready, content_hash, folder, Exchange::default());
        if ready.hardware {
            // The CPU is idle meanwhile. What proves not to be needed ends with the process.
            let common = setting.canaries().common();
            let ahead = references.clone();
            tokio::spawn(async move {
                ahead.get(&common, Route::Tuned).await?;
                for stage in common.stages().iter().take(STAGES_AHEAD) {
                    ahead.get(stage, Route::Plain).await?;
                }
                Ok::<_, String>(())
            });
        }
        let Device { id, name, class, .. } = ready.device.clone();
        let (model, build) = (served.name, ready.build.clone());
        let testbed = Testbed { model, device: id, device_name: name, device_class: class, build };
        Ok(Self { launch, engine, setting, references, salts: 0, testbed })
    }

    /// The kernels that are on and that the device can run.
    pub fn kernels(&self) -> Vec<String> {
        let on = Case::suspects(&self.engine.ready().device, &self.launch.options.flags);
        on.into_iter().map(Into::into).collect()
    }

    /// Gives each finding to `report` as soon as it is made, and stops at its first error.
    pub async fn check<E: From<NodeError>>(
        &mut self,
        kernels: &[String],
        mut report: impl FnMut(Finding) -> Result<(), E>,
    ) -> Result<(), E> {
        let (flags, setting) = (self.launch.options.flags.clone(), self.setting);
        let mut examiner = Examiner::new(self, setting);
        for kernel in kernels {
            report(examiner.examine(&flags, kernel, None).await?)?;
        }
        Ok(())
    }
}

impl Referee for Checker {
    type Halt = NodeError;

    async fn reference(
        &mut self,
        canaries: &Canaries,
        route: Route,
    ) -> Result<Result<Answers, String>, NodeError> {
        Ok(self.references.get(canaries, route).await)
    }
}

impl Subject for Checker {
    async fn run(
        &mut self,
        flags: &Flags,
        requests: Vec<Request>,
    ) -> Result<Result<Run, String>, NodeError> {
        let ran = self.engine.run(flags, requests).await;
        if let Err(fault) = &ran {
            self.engine.end().await;
            let lost = |why| NodeError::Load(format!("after a fault ({fault}), {why}"));
            self.engine = Solo::start(&self.launch, |_| ()).await.map_err(lost)?;
        }
        Ok(ran)
    }

    fn salt(&mut self) -> Vec<u8> {
        self.salts += 1;
        self.salts.to_le_bytes().into()
    }

    fn announce(&mut self, doing: String) {
        info!("{doing}");
    }
}
