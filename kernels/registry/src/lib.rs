//! The registry: every kernel variant, by the stable name that flags, plans and incidents use.
//!
//! Each back end has one table, in order of preference, and the plain variants stand behind both.
//! This crate is data and depends on nothing else in the workspace.

mod cpu;
mod flags;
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
}

impl BackendKind {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Vulkan];

    /// The variants that a flag can turn off, most preferred first.
    pub fn tuned(self) -> &'static [Variant] {
        match self {
            Self::Cpu => cpu::TUNED,
            Self::Vulkan => vulkan::TUNED,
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
