//! Weights, as the file stores them.

use std::fmt;

use bytes::Bytes;
use lazaret_formats::WeightType;

/// An index into [`crate::Graph::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub usize);

/// `matrices` matrices of `rows` × `cols`, row after row. A vector is one row. Only a mixture's
/// experts have more than one matrix.
#[derive(Clone)]
pub struct Tensor {
    pub name: String,
    pub kind: WeightType,
    pub matrices: usize,
    pub rows: usize,
    pub cols: usize,
    /// Usually a view of a mapped file, so it may have any alignment.
    pub data: Bytes,
}

impl Tensor {
    pub fn row_bytes(&self) -> usize {
        self.kind.row_bytes(self.cols)
    }

    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        &self.data[(matrix * self.rows + row) * self.row_bytes()..][..self.row_bytes()]
    }

    /// Every weight as `f32`. Meant for norms and biases.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut out = vec![0.0; self.matrices * self.rows * self.cols];
        self.kind.dequantise(&self.data, &mut out);
        out
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}×{}×{}", self.name, self.kind, self.matrices, self.rows, self.cols)
    }
}
