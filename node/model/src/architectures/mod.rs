//! The architectures. A new one is a file here, and its name in the list below.

use lazaret_graph::RopePairing;

use crate::Problem;
use crate::decoder::Decoder;

macro_rules! architectures {
    ($($name:ident),+) => {
        $(mod $name;)+
        const ALL: &[Architecture] = &[$($name::ARCHITECTURE),+];
    };
}

architectures!(llama, qwen2, qwen3, qwen3moe, zaya1);

pub(crate) struct Architecture {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The values of `model_type` in `config.json`.
    pub model_types: &'static [&'static str],
    /// The order that conversion to GGUF leaves Q and K in. Transformers always pairs halves.
    pub gguf_pairing: RopePairing,
    /// Adds one layer's operations.
    pub layer: fn(&mut Decoder) -> Result<(), Problem>,
}

impl Architecture {
    /// Whether it is the one architecture whose files have settings and forms of their own.
    pub fn is_zaya(&self) -> bool {
        self.name == zaya1::ARCHITECTURE.name
    }

    pub fn named(name: &str) -> Result<&'static Self, Problem> {
        let found = ALL.iter().find(|known| known.name == name);
        found.ok_or_else(|| Problem::unsupported("architecture", name, ALL.iter().map(|a| a.name)))
    }

    pub fn of_model_type(name: &str) -> Result<&'static Self, Problem> {
        let supported = ALL.iter().flat_map(|known| known.model_types).copied();
        let found = ALL.iter().find(|known| known.model_types.contains(&name));
        found.ok_or_else(|| Problem::unsupported("architecture", name, supported))
    }
}
