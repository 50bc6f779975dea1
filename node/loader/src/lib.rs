//! From a node's options to a model on a device: the one place where a device is chosen and a back
//! end is opened. Depends on the model readers, the hub and the back ends, and schedules nothing.

mod choice;
mod hashes;
mod layers;
mod layout;
mod name;
mod room;
mod share;
mod sharing;
mod target;

use std::path::{Path, PathBuf};

pub use choice::{DeviceChoice, UnknownDevice};
pub use hashes::Hashes;
pub use layers::GpuLayers;
pub use layout::Layout;
use lazaret_backend::{Flags, KvRequest};
use lazaret_hub::{HubError, ProgressBar};
use lazaret_model::{Card, Description, LoadOptions, Model, ModelError, RopeOverride};
pub use name::default_name;
pub use room::{Gauge, Needs};
use serde::{Deserialize, Serialize};
pub use share::Share;
pub use sharing::Sharing;
pub use target::{CPU_STEP_TIMEOUT, GPU_STEP_TIMEOUT};

/// How to load a model, whichever it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub device: DeviceChoice,
    pub sharing: Sharing,
    pub flags: Flags,
    pub threads: Option<usize>,
    pub kv: KvRequest,
    /// The most bytes that the model may take of [`Self::device`].
    pub memory_limit: Option<u64>,
    pub rope_scaling: Option<RopeOverride>,
    /// The text of a template, in place of all the model's own.
    pub chat_template: Option<String>,
}

/// Where a MODEL of the command line is, once any download has ended.
pub fn fetch(model: &str) -> Result<PathBuf, HubError> {
    lazaret_hub::resolve(model, &mut ProgressBar::default())
}

impl Options {
    pub fn read(&self, path: &Path) -> Result<Model, ModelError> {
        let mut model = Model::open(path, &LoadOptions { rope_scaling: self.rope_scaling })?;
        self.amend(&mut model.card);
        Ok(model)
    }

    /// For an engine that reads the weights itself.
    pub fn describe(&self, path: &Path) -> Result<Description, ModelError> {
        let mut model = Description::read(path)?;
        self.amend(&mut model.card);
        Ok(model)
    }

    fn amend(&self, card: &mut Card) {
        if let Some(template) = &self.chat_template {
            (card.chat_template, card.tool_chat_template) = (Some(template.clone()), None);
        }
    }
}
