//! A model's matrices, copied into the layout that products read.

use std::io;

use lazaret_formats::WeightType;
use memmap2::MmapMut;

use super::layout;
use crate::simd::{Simd, with_simd};
use crate::{Isa, Matrix, Pool, STRIP, memory};

/// All in one mapping, in the order given, so that small matrices share huge pages.
pub struct PackedWeights {
    pub(super) isa: Isa,
    memory: MmapMut,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub kind: WeightType,
    pub rows: usize,
    strip_bytes: usize,
    start: usize,
}

fn lanes<S: Simd>(_: S) -> usize {
    S::LANES
}

impl PackedWeights {
    /// What `matrix` takes once packed.
    pub fn bytes(matrix: &Matrix) -> usize {
        matrix.rows.div_ceil(STRIP) * layout::strip_bytes(matrix.kind, matrix.cols)
    }

    /// Products name a matrix by its index in `matrices`.
    pub fn new(isa: Isa, pool: &mut Pool, matrices: &[Matrix]) -> io::Result<Self> {
        let mut memory = memory::zeroed(matrices.iter().map(Self::bytes).sum())?;
        let (mut entries, mut tasks) = (Vec::new(), Vec::new());
        let (mut rest, mut start) = (&mut memory[..], 0);
        for matrix in matrices {
            let Matrix { kind, rows, cols, .. } = *matrix;
            let own;
            (own, rest) = rest.split_at_mut(Self::bytes(matrix));
            let strip_bytes = layout::strip_bytes(kind, cols);
            entries.push(Entry { kind, rows, strip_bytes, start });
            start += own.len();
            tasks.extend(own.chunks_mut(strip_bytes).enumerate().map(|strip| (matrix, strip)));
        }
        let lanes = with_simd!(isa, simd => lanes(simd));
        pool.chunks(&mut tasks, 1, |_, task| {
            let (matrix, (strip, out)) = &mut task[0];
            layout::pack(**matrix, *strip, lanes, out);
        });
        Ok(Self { isa, memory, entries })
    }

    pub(super) fn entry(&self, matrix: usize) -> Entry {
        self.entries[matrix]
    }

    pub(super) fn strip(&self, matrix: usize, strip: usize) -> (WeightType, &[u8]) {
        let Entry { kind, strip_bytes, start, .. } = self.entries[matrix];
        (kind, &self.memory[start + strip * strip_bytes..][..strip_bytes])
    }
}
