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
    /// Usually a view of a mapped file, so it may have any alignment. It starts with the first
    /// matrix and ends with the last. Between them there may be equal gaps, where the file has
    /// another tensor's matrices.
    pub data: Bytes,
}

impl Tensor {
    pub fn of_floats(name: String, [matrices, rows, cols]: [usize; 3], floats: &[f32]) -> Self {
        let data = floats.iter().flat_map(|x| x.to_le_bytes()).collect();
        Self { name, kind: WeightType::F32, matrices, rows, cols, data }
    }

    /// The size of its matrices, without any gaps.
    pub fn bytes(&self) -> usize {
        self.matrices * self.rows * self.row_bytes()
    }

    pub fn row_bytes(&self) -> usize {
        self.kind.row_bytes(self.cols)
    }

    pub fn matrix(&self, index: usize) -> &[u8] {
        let bytes = self.rows * self.row_bytes();
        let stride = (self.data.len() - bytes) / (self.matrices - 1).max(1);
        &self.data[index * stride..][..bytes]
    }

    pub fn row(&self, matrix: usize, row: usize) -> &[u8] {
        &self.matrix(matrix)[row * self.row_bytes()..][..self.row_bytes()]
    }

    /// Every weight as `f32`. Meant for norms and biases.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut out = vec![0.0; self.matrices * self.rows * self.cols];
        for (index, out) in out.chunks_mut((self.rows * self.cols).max(1)).enumerate() {
            self.kind.dequantise(self.matrix(index), out);
        }
        out
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}×{}×{}", self.name, self.kind, self.matrices, self.rows, self.cols)
    }
}
