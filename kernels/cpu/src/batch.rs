//! The shapes that kernels are given.

use lazaret_formats::WeightType;

/// `rows` × `cols` weights as a file stores them.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub kind: WeightType,
    pub rows: usize,
    pub cols: usize,
    pub data: &'a [u8],
}

/// Consecutive positions of one sequence. A batch is its segments' rows, one segment after another.
#[derive(Clone, Debug)]
pub struct Segment {
    /// The position of the first row.
    pub start: usize,
    pub rows: usize,
    /// The sequence's pages, from position 0.
    pub pages: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub query: usize,
    pub kv: usize,
    /// The width of each: a multiple of 32.
    pub dim: usize,
}

impl Matrix<'_> {
    pub fn row(&self, row: usize) -> &[u8] {
        let bytes = self.kind.row_bytes(self.cols);
        &self.data[row * bytes..][..bytes]
    }
}

impl Segment {
    /// Each row of a batch, as its sequence's pages and its position.
    pub fn places(batch: &[Self]) -> impl Iterator<Item = (&[usize], usize)> {
        batch.iter().flat_map(|s| (s.start..s.start + s.rows).map(|at| (&s.pages[..], at)))
    }
}

impl Heads {
    /// The query heads that share a KV head.
    pub fn group(&self) -> usize {
        self.query / self.kv
    }
}
