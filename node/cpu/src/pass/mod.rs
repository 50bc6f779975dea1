//! One pass of a plan's kernels over a batch of rows.

mod plain;
mod tuned;

use std::collections::BTreeSet;

use lazaret_backend::{Binding, TokenId};
use lazaret_cpu_kernels::{History, KvCache, Operands, Pool, Segment};
use lazaret_graph::{Graph, Op};

use crate::values::Values;
use crate::weights::Weights;

pub(crate) struct Pass<'a> {
    pub graph: &'a Graph,
    pub weights: &'a Weights,
    pub pool: &'a mut Pool,
    pub cache: &'a mut KvCache,
    pub history: &'a mut History,
    pub values: &'a mut Values,
    pub operands: &'a mut Operands,
    pub batch: Vec<Segment>,
    pub tokens: Vec<TokenId>,
    /// For each row, the cosine and sine of each pair of a head.
    pub turns: Vec<[f32; 2]>,
    /// For each row, the experts that it last chose and their weights, in router rank.
    pub routes: Vec<(usize, f32)>,
}

impl Pass<'_> {
    /// Runs `ops`, which are those of `binding`.
    pub fn run(&mut self, binding: &Binding, ops: &[Op]) {
        match binding.variant.is_plain() {
            true => ops.iter().for_each(|op| self.plain(op)),
            false => self.tuned(binding.variant, ops),
        }
    }

    /// The weights and cache that `op` had to read when it last ran.
    pub fn bytes_read(&self, op: &Op) -> u64 {
        let matrix = |id| self.weights.stored(id, 0).data.len();
        let bytes = match op {
            Op::Embed(embed) => self.graph.tensor(embed.table).row_bytes() * self.tokens.len(),
            Op::ExpertMatMul(product) => {
                let experts: BTreeSet<_> = self.routes.iter().map(|route| route.0).collect();
                experts.len() * matrix(product.weight)
            }
            Op::Attention(_) => {
                let shape = self.graph.attention;
                let positions: usize = self.batch.iter().map(|s| s.start + s.rows).sum();
                positions * shape.kv_bytes_per_token() as usize / shape.layers
            }
            _ => op.weight().map_or(0, matrix),
        };
        bytes as u64
    }
}
