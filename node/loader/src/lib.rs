//! From a node's options to a model on a device: the one place where a device is chosen and a back
//! end is opened. Depends on the model readers, the hub and both back ends, and schedules nothing.

mod choice;
mod hashes;
mod name;
mod target;

use std::path::{Path, PathBuf};

pub use choice::{DeviceChoice, UnknownDevice};
pub use hashes::Hashes;
use lazaret_backend::{Flags, KvRequest};
use lazaret_hub::{HubError, ProgressBar};
use lazaret_model::{LoadOptions, Model, ModelError, RopeOverride};
pub use name::default_name;
use serde::{Deserialize, Serialize};
pub use target::Target;

/// How to load a model, whichever it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub device: DeviceChoice,
    pub flags: Flags,
    pub threads: Option<usize>,
    pub kv: KvRequest,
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
        if let Some(template) = &self.chat_template {
            model.card.chat_template = Some(template.clone());
            model.card.tool_chat_template = None;
        }
        Ok(model)
    }
}
