//! The registry: every kernel variant, by the stable name that flags, plans and incidents use.
//!
//! Each back end has one table, in order of preference, and the plain variants stand behind both.
//! This crate is data and depends on nothing else in the workspace.

mod cpu;
mod flags;
mod hrx;
mod plain;
mod variant;
mod vulkan;

pub use flags::{FlagError, Flags};
pub use variant::{Covers, Feature, OpKind, Stage, Variant};

use serde::{Deserialize, Serialize};

/// Which back end runs a variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BackendKind {
    Cpu,
    Vulkan,
    /// A llama-server whose HRX kernels flags can turn off.
    Hrx,
    /// Any other llama-server.
    LlamaServer,
}

impl BackendKind {
    /// Those of the native engine.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Vulkan];

    /// Whether a request gives the same bits in any batch. llama.cpp makes no such promise.
    pub fn keeps_bits(self) -> bool {
        Self::ALL.contains(&self)
    }

    /// The variants that a flag can turn off, most preferred first.
    pub fn tuned(self) -> &'static [Variant] {
        match self {
            Self::Cpu => cpu::TUNED,
            Self::Vulkan => vulkan::TUNED,
            Self::Hrx => hrx::TUNED,
            Self::LlamaServer => &[],
        }
    }

    /// Every variant, most preferred first.
    pub fn variants(self) -> impl Iterator<Item = &'static Variant> {
        self.tuned().iter().chain(plain::PLAIN)
    }

    pub fn variant(self, name: &str) -> Option<&'static Variant> {
        self.variants().find(|variant| variant.name == name)
    }
}
