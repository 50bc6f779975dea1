//! The graph's tensors, in the forms that kernels read.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use lazaret_backend::{Plan, Stage};
use lazaret_cpu_kernels::{Isa, Matrix, PackedWeights, Pool};
use lazaret_graph::{Graph, Op, TensorId};

pub(crate) struct Weights {
    graph: Arc<Graph>,
    /// Every tensor that is neither multiplied nor looked up: norms, biases and the like.
    vectors: HashMap<TensorId, Vec<f32>>,
    /// Every matrix that is multiplied, in order of use.
    matrices: Vec<(TensorId, usize)>,
    /// Where each tensor's first matrix is among those.
    firsts: HashMap<TensorId, usize>,
    /// Made when a plan first needs it: the plain kernels read the file's own bytes.
    packed: Option<PackedWeights>,
}

fn multiplied(op: &Op) -> Option<TensorId> {
    op.weight().filter(|_| matches!(op, Op::MatMul(_) | Op::ExpertMatMul(_)))
}

impl Weights {
    pub fn new(graph: Arc<Graph>) -> Self {
        let ops = || graph.body.iter().chain(&graph.head);
        let vectors = (ops().filter(|op| !matches!(op, Op::Embed(_))))
            .flat_map(|op| op.tensors().filter(|&id| Some(id) != multiplied(op)));
        let vectors = vectors.map(|id| (id, graph.tensor(id).to_f32())).collect();
        let (mut matrices, mut firsts) = (Vec::new(), HashMap::new());
        for id in ops().filter_map(multiplied) {
            firsts.entry(id).or_insert_with(|| {
                let first = matrices.len();
                matrices.extend((0..graph.tensor(id).matrices).map(|matrix| (id, matrix)));
                first
            });
        }
        Self { graph, vectors, matrices, firsts, packed: None }
    }

    /// The memory that any plan needs. The file's own pages are not counted beside their packed
    /// copy: the system drops them when it is short.
    pub fn bytes(&self) -> u64 {
        self.all_stored().map(|matrix| PackedWeights::bytes(&matrix) as u64).sum()
    }

    /// Packs the matrices, if `plan` has a tuned product and that is not yet done.
    pub fn prepare(&mut self, plan: &Plan, pool: &mut Pool) -> io::Result<()> {
        let has_tuned_product = |&stage: &Stage| {
            let tuned = plan.bindings(stage).iter().filter(|binding| !binding.variant.is_plain());
            let mut ops =
                tuned.flat_map(|binding| &Plan::ops(&self.graph, stage)[binding.ops.clone()]);
            ops.any(|op| multiplied(op).is_some())
        };
        if self.packed.is_none() && Stage::ALL.iter().any(has_tuned_product) {
            let matrices: Vec<_> = self.all_stored().collect();
            self.packed = Some(PackedWeights::new(Isa::best(), pool, &matrices)?);
        }
        Ok(())
    }

    pub fn vector(&self, id: TensorId) -> &[f32] {
        &self.vectors[&id]
    }

    /// One of a tensor's matrices, as the file stores it.
    pub fn stored(&self, id: TensorId, matrix: usize) -> Matrix<'_> {
        let tensor = self.graph.tensor(id);
        let data = tensor.matrix(matrix);
        Matrix { kind: tensor.kind, rows: tensor.rows, cols: tensor.cols, data }
    }

    pub fn packed(&self) -> &PackedWeights {
        self.packed.as_ref().unwrap_or_else(|| unreachable!("a plan is prepared before it runs"))
    }

    /// Where a tensor's first matrix is in [`Self::packed`].
    pub fn packed_index(&self, id: TensorId) -> usize {
        self.firsts[&id]
    }

    fn all_stored(&self) -> impl Iterator<Item = Matrix<'_>> {
        self.matrices.iter().map(|&(id, matrix)| self.stored(id, matrix))
    }
}
