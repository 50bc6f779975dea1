//! The plain kernels of ZAYA1's attention: convolutions over Q and K, and values that draw on the
//! previous token. An earlier row has the same bits in the batch as in the history, so where a
//! segment begins alters nothing.

use crate::{Heads, History, Isa, Pool, STRIP, Segment, plain};

/// A batch's Q, K and V products in one layer, and those that came before it.
pub struct Recent<'a> {
    pub history: &'a History,
    pub layer: usize,
    pub batch: &'a [Segment],
    pub heads: Heads,
    pub products: [&'a [f32]; 3],
}

/// A row of the batch.
#[derive(Clone, Copy)]
struct Row<'a> {
    index: usize,
    segment: &'a Segment,
    position: usize,
}

impl Recent<'_> {
    /// Makes the heads of Q, or with `keys` those of K. The graph's `Convolve` gives the formula,
    /// and the layout of `channels` and `mixing`.
    pub fn convolve(
        &self,
        pool: &mut Pool,
        keys: bool,
        channels: &[f32],
        mixing: &[f32],
        out: &mut [f32],
    ) {
        let (Heads { query, kv, dim }, rows) = (self.heads, self.rows());
        let (first, count) = if keys { (query, kv) } else { (0, query) };
        // Head by head, so that a thread uses one head's weights for many rows.
        let mut tasks: Vec<_> = out.chunks_mut(dim).enumerate().collect();
        tasks.sort_by_key(|(index, _)| index % count);
        pool.chunks(&mut tasks, 1, |_, task| {
            let (index, out) = &mut task[0];
            let (row, head) = (rows[*index / count], first + *index % count);
            let [earlier, current, bias, mixing_bias, gain] = std::array::from_fn(|table| {
                &channels[(table * (query + kv) + head) * dim..][..dim]
            });
            let mut inputs = Vec::with_capacity(2 * dim);
            for back in [1, 0] {
                let (before, now) = (self.head(row, back + 1, head), self.head(row, back, head));
                inputs.extend(
                    (0..dim).map(|i| earlier[i] * before[i] + current[i] * now[i] + bias[i]),
                );
            }
            self.mean(row, head, out);
            Isa::best().vectorise(
                #[inline(always)]
                || {
                    plain::add_scaled(out, 1.0, mixing_bias);
                    add_mixed(&inputs, &mixing[head * 2 * dim * dim..][..2 * dim * dim], out);
                    let length = plain::dot(out, out).sqrt().max(f32::EPSILON);
                    let scale = (dim as f32).sqrt() / length;
                    out.iter_mut().zip(gain).for_each(|(out, gain)| *out *= scale * gain);
                },
            );
        });
    }

    /// Makes the values: the first half of V as it is, and the second from the position before.
    pub fn delay(&self, out: &mut [f32]) {
        let Heads { query, kv, dim } = self.heads;
        for (row, out) in self.rows().into_iter().zip(out.chunks_mut(kv * dim)) {
            for (column, out) in out.iter_mut().enumerate() {
                let back = usize::from(column >= kv * dim / 2);
                *out = self.head(row, back, query + kv + column / dim)[column % dim];
            }
        }
    }

    fn mean(&self, row: Row, head: usize, out: &mut [f32]) {
        let (query, group) = (self.heads.query, self.heads.group());
        let (queries, key) = match head.checked_sub(query) {
            Some(kv_head) => (kv_head * group..(kv_head + 1) * group, head),
            None => (head..head + 1, query + head / group),
        };
        out.fill(0.0);
        for own in queries.clone() {
            plain::add_scaled(out, 0.5 / queries.len() as f32, self.head(row, 0, own));
        }
        plain::add_scaled(out, 0.5, self.head(row, 0, key));
    }

    /// One head's channels, `back` positions before a row. Q's heads come first, then K's and V's.
    fn head(&self, row: Row, back: usize, head: usize) -> &[f32] {
        static BEFORE_THE_START: [f32; 256] = [0.0; 256];
        let Heads { query, kv, dim } = self.heads;
        let Some(position) = row.position.checked_sub(back) else {
            return &BEFORE_THE_START[..dim];
        };
        if position < row.segment.start {
            return &self.history.at(self.layer, &row.segment.pages, position)[head * dim..][..dim];
        }
        let (product, heads, head) = match head.checked_sub(query) {
            None => (0, query, head),
            Some(later) => (1 + later / kv, kv, later % kv),
        };
        &self.products[product][((row.index - back) * heads + head) * dim..][..dim]
    }

    fn rows(&self) -> Vec<Row<'_>> {
        let places =
            self.batch.iter().flat_map(|s| (s.start..s.start + s.rows).map(move |at| (s, at)));
        places
            .enumerate()
            .map(|(index, (segment, position))| Row { index, segment, position })
            .collect()
    }
}

/// `out += inputs · matrix`, a strip of outputs at a time so that their sums stay in registers.
#[inline(always)]
fn add_mixed(inputs: &[f32], matrix: &[f32], out: &mut [f32]) {
    let width = out.len();
    for (strip, out) in out.as_chunks_mut::<STRIP>().0.iter_mut().enumerate() {
        let mut sums = *out;
        for (&input, weights) in inputs.iter().zip(matrix.chunks_exact(width)) {
            plain::add_scaled(&mut sums, input, &weights.as_chunks::<STRIP>().0[strip]);
        }
        *out = sums;
    }
}
