//! The plan: which kernel variant runs each operation.

use std::fmt;
use std::ops::Range;

use lazaret_graph::{Graph, Op};
use lazaret_registry::{Covers, Flags, Stage, Variant};
use serde::{Deserialize, Serialize};

use crate::fusion::run_length;
use crate::{Device, PAGE_TOKENS};

/// A run of operations and the variant that takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    /// Indices into [`Plan::ops`] of the stage.
    pub ops: Range<usize>,
    pub covers: Covers,
    pub variant: &'static Variant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    prompt: Vec<Binding>,
    generated: Vec<Binding>,
    head: Vec<Binding>,
}

/// Names all that can alter a bit of an answer. Context size, cache size and threads are not in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PlanHash(pub [u8; 16]);

impl Plan {
    /// Gives each operation, from the first on, to the most preferred variant that can take it.
    pub fn new(graph: &Graph, device: &Device, flags: &Flags) -> Self {
        let bind = |stage: Stage| {
            let usable: Vec<&Variant> = (device.backend.variants())
                .filter(|variant| variant.stages.contains(&stage) && flags.allow(variant))
                .filter(|variant| device.lacks(variant).is_none())
                .collect();
            let ops = Self::ops(graph, stage);
            let first_from = |start: usize| {
                usable.iter().find_map(|&variant| {
                    variant.covers.iter().find_map(|&covers| {
                        let length = run_length(covers, &ops[start..])?;
                        Some(Binding { ops: start..start + length, covers, variant })
                    })
                })
            };
            // Every kind of operation has a plain variant, so this ends only after the last.
            std::iter::successors(first_from(0), |last| first_from(last.ops.end)).collect()
        };
        Self {
            prompt: bind(Stage::Prompt),
            generated: bind(Stage::Generated),
            head: bind(Stage::Head),
        }
    }

    /// The plan of a whole model, from this of the part before a cut and that of the part after.
    pub fn followed_by(&self, after: &Self) -> Self {
        let join = |stage| {
            let own = self.bindings(stage);
            let cut = own.last().map_or(0, |last| last.ops.end);
            let shift = |it: &Binding| Binding { ops: cut + it.ops.start..cut + it.ops.end, ..*it };
            own.iter().cloned().chain(after.bindings(stage).iter().map(shift)).collect()
        };
        Self {
            prompt: join(Stage::Prompt),
            generated: join(Stage::Generated),
            head: join(Stage::Head),
        }
    }

    /// This plan with its prompts run by another. Each draws tokens, so the head is bound twice.
    pub fn with_prompts_of(&self, prefill: &Self) -> Self {
        Self {
            prompt: prefill.prompt.clone(),
            generated: self.generated.clone(),
            head: [&prefill.head[..], &self.head].concat(),
        }
    }

    /// The operations that a stage runs.
    pub fn ops(graph: &Graph, stage: Stage) -> &[Op] {
        match stage {
            Stage::Prompt | Stage::Generated => &graph.body,
            Stage::Head => &graph.head,
        }
    }

    pub fn bindings(&self, stage: Stage) -> &[Binding] {
        match stage {
            Stage::Prompt => &self.prompt,
            Stage::Generated => &self.generated,
            Stage::Head => &self.head,
        }
    }

    pub fn uses(&self, name: &str) -> bool {
        let mut bindings = Stage::ALL.iter().flat_map(|&stage| self.bindings(stage));
        bindings.any(|binding| binding.variant.name == name)
    }

    /// `weights` and `build` are the hashes of the model's files and of this program.
    pub fn hash(&self, graph: &Graph, device: &Device, weights: &[u8], build: &[u8]) -> PlanHash {
        let mut hasher = blake3::Hasher::new();
        let mut field = |bytes: &[u8]| {
            hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        };
        field(weights);
        field(build);
        field(device.class.as_bytes());
        field(device.constants.as_bytes());
        field(format!("f16 pages of {PAGE_TOKENS}, {:?}", graph.rope).as_bytes());
        for &stage in Stage::ALL {
            for binding in self.bindings(stage) {
                let ops = &Self::ops(graph, stage)[binding.ops.clone()];
                field(format!("{stage:?} {} {ops:?}", binding.variant.name).as_bytes());
            }
        }
        let mut hash = [0; 16];
        hasher.finalize_xof().fill(&mut hash);
        PlanHash(hash)
    }
}

impl fmt::Display for PlanHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
