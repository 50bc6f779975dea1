//! The parts of a plan's hash that are read from disk.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use lazaret_backend::{Device, Plan, PlanHash};
use lazaret_graph::Graph;
use lazaret_model::Model;

pub struct Hashes {
    content: [u8; 32],
    build: [u8; 32],
}

impl Hashes {
    /// Reads every weight the first time that it meets a file, so run it beside the load.
    pub fn new(model: &Model) -> io::Result<Self> {
        let program = File::open(Self::running_image()?)?;
        let build = blake3::Hasher::new().update_reader(program)?.finalize().into();
        Ok(Self { content: model.content_hash(), build })
    }

    /// The program that is running, even if an upgrade has replaced its file since.
    pub fn running_image() -> io::Result<PathBuf> {
        if cfg!(target_os = "linux") {
            Ok("/proc/self/exe".into())
        } else {
            std::env::current_exe()
        }
    }

    /// Names the weights and the model card.
    pub fn content(&self) -> String {
        blake3::Hash::from(self.content).to_string()
    }

    /// Enough to tell one build of this program from another.
    pub fn build(&self) -> String {
        format!("{:.12}", blake3::Hash::from(self.build).to_hex().as_str())
    }

    pub fn plan(&self, graph: &Graph, device: &Device, plan: &Plan) -> PlanHash {
        plan.hash(graph, device, &self.content, &self.build)
    }
}
