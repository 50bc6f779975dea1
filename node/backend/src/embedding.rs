//! From the residual that the last layer leaves to an embedding.

use lazaret_graph::{Graph, Op};

use crate::Output;

/// The final norm, on the host: it is one vector a request, and so both back ends share it.
pub struct Embedder {
    weights: Vec<f32>,
}

impl Embedder {
    pub fn new(graph: &Graph) -> Self {
        let weights = match graph.head.first() {
            Some(Op::Norm(norm)) => graph.tensor(norm.weight).to_f32(),
            _ => vec![1.0; graph.width(graph.residual)],
        };
        Self { weights }
    }

    /// The length of an embedding, and of a row of the residual.
    pub fn width(&self) -> usize {
        self.weights.len()
    }

    /// The norm's own division is left out, since scaling to length 1 would undo it.
    pub fn embed(&self, residual: &[f32]) -> Output {
        let state = residual.iter().zip(&self.weights).map(|(&x, &w)| f64::from(x) * f64::from(w));
        let length = state.clone().map(|x| x * x).sum::<f64>().sqrt();
        if !length.is_finite() {
            return Output::NotFinite;
        }
        Output::Embedding(state.map(|x| (x / length.max(f64::MIN_POSITIVE)) as f32).collect())
    }
}
