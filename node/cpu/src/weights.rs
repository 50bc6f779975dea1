//! The graph's tensors, in the forms that kernels read.

use std::collections::HashMap;
use std::sync::Arc;

use lazaret_cpu_kernels::Matrix;
use lazaret_graph::{Graph, Op, TensorId};

pub(crate) struct Weights {
    graph: Arc<Graph>,
    /// Norm weights and biases.
    vectors: HashMap<TensorId, Vec<f32>>,
}

impl Weights {
    pub fn new(graph: Arc<Graph>) -> Self {
        let ids = graph.body.iter().chain(&graph.head).filter_map(|op| match op {
            Op::Norm(_) | Op::HeadNorm(_) => op.weight(),
            Op::MatMul(product) => product.bias,
            _ => None,
        });
        let vectors = ids.map(|id| (id, graph.tensor(id).to_f32())).collect();
        Self { graph, vectors }
    }

    pub fn vector(&self, id: TensorId) -> &[f32] {
        &self.vectors[&id]
    }

    /// One of a tensor's matrices, as the file stores it.
    pub fn stored(&self, id: TensorId, matrix: usize) -> Matrix<'_> {
        let tensor = self.graph.tensor(id);
        let bytes = tensor.rows * tensor.row_bytes();
        let data = &tensor.data[matrix * bytes..][..bytes];
        Matrix { kind: tensor.kind, rows: tensor.rows, cols: tensor.cols, data }
    }
}
