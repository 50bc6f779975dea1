//! The plain kernels: each operation as its definition reads, in `f32`.
//!
//! Every other kernel, the GPU's too, is judged against these, so they stay simple.

use crate::{Isa, KvCache, Matrix, Pool, Segment};

/// Weight rows that a task of [`matmul`] dequantises, and then uses for every input.
const BAND: usize = 16;

/// Rows of one sequence that a task of [`attention`] takes, having read the cache once.
const ATTENTION_ROWS: usize = 64;

/// The lengths are a multiple of 32. So many separate sums let the compiler use vectors.
#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0f32; 32];
    for (a, b) in a.as_chunks::<32>().0.iter().zip(b.as_chunks::<32>().0) {
        for lane in 0..32 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    // Left to see the tree below, the compiler fits the loop above to its last level: two lanes.
    let mut sums = std::hint::black_box(sums);
    for width in [16, 8, 4, 2, 1] {
        for lane in 0..width {
            sums[lane] += sums[lane + width];
        }
    }
    sums[0]
}

/// RMS norm of `x`, in place.
#[inline(always)]
pub(crate) fn norm(x: &mut [f32], weight: &[f32], epsilon: f32) {
    let scale = 1.0 / (dot(x, x) / x.len() as f32 + epsilon).sqrt();
    for (x, weight) in x.iter_mut().zip(weight) {
        *x = *x * scale * weight;
    }
}

/// [`norm`] of each of the `vectors`, which are as wide as `weight`.
pub fn norms(vectors: &mut [f32], weight: &[f32], epsilon: f32) {
    Isa::best().vectorise(
        #[inline(always)]
        || {
            for x in vectors.chunks_mut(weight.len()) {
                norm(x, weight, epsilon);
            }
        },
    );
}

/// `into += scale * value`.
#[inline(always)]
pub fn add_scaled(into: &mut [f32], scale: f32, value: &[f32]) {
    for (into, value) in into.iter_mut().zip(value) {
        *into += scale * value;
    }
}

/// `into = a * value + b * into + c`, with an `[a, b, c]` in `scales` for each column.
pub fn blend(into: &mut [f32], value: &[f32], scales: &[f32]) {
    for ((into, value), [a, b, c]) in into.iter_mut().zip(value).zip(scales.as_chunks().0) {
        *into = a * value + (b * *into + c);
    }
}

pub fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2))
}

pub fn swiglu(gate: &[f32], up: &[f32], out: &mut [f32]) {
    for ((out, gate), up) in out.iter_mut().zip(gate).zip(up) {
        *out = gate / (1.0 + (-gate).exp()) * up;
    }
}

/// The cosine and sine by which each pair of a head turns at `position`.
pub fn turns(
    position: usize,
    frequencies: &[f32],
    magnitude: f32,
) -> impl Iterator<Item = [f32; 2]> {
    frequencies.iter().map(move |frequency| {
        // The angle is rounded to f32, as it was when the models were trained.
        let (sin, cos) = f64::from(position as f32 * frequency).sin_cos();
        [cos as f32 * magnitude, sin as f32 * magnitude]
    })
}

/// Turns each pair of `head`: elements `i` and `i + turns.len()` if `halves`, and else neighbours.
#[inline(always)]
pub fn rope(head: &mut [f32], turns: &[[f32; 2]], halves: bool) {
    let turn = |x: &mut f32, y: &mut f32, [cos, sin]: [f32; 2]| {
        (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
    };
    if halves {
        let (xs, ys) = head.split_at_mut(turns.len());
        xs.iter_mut().zip(ys).zip(turns).for_each(|((x, y), &by)| turn(x, y, by));
    } else {
        head.as_chunks_mut().0.iter_mut().zip(turns).for_each(|([x, y], &by)| turn(x, y, by));
    }
}

/// The `count` experts with the largest logits, best first and ties to the lowest, with weights.
pub fn route(logits: &[f32], count: usize, renormalise: bool) -> Vec<(usize, f32)> {
    let mut ranked: Vec<usize> = (0..logits.len()).collect();
    // Adding zero makes -0 equal to 0, which `total_cmp` would tell apart. The sort is stable.
    ranked.sort_by(|&a, &b| (logits[b] + 0.0).total_cmp(&(logits[a] + 0.0)));
    let share = |expert: &usize| (logits[*expert] - logits[ranked[0]]).exp();
    let total: f32 = if renormalise { &ranked[..count] } else { &ranked }.iter().map(share).sum();
    ranked[..count].iter().map(|expert| (*expert, share(expert) / total)).collect()
}

/// The expert whose probability plus `balance` is largest, ties to the lowest, and that probability.
/// The last logit stands for no expert, which is expert 0 with no weight.
pub fn balanced_route(logits: &[f32], balance: &[f32]) -> (usize, f32) {
    let best = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let total: f32 = logits.iter().map(|logit| (logit - best).exp()).sum();
    let share = |expert: usize| (logits[expert] - best).exp() / total;
    let score = |expert: usize| share(expert) + balance[expert];
    let chosen = (1..logits.len()).fold(0, |a, b| if score(b) > score(a) { b } else { a });
    if chosen + 1 == logits.len() { (0, 0.0) } else { (chosen, share(chosen)) }
}

/// `out[i][r] = matrix[r] · inputs[i]`.
pub fn matmul(pool: &mut Pool, matrix: Matrix, inputs: &[&[f32]], out: &mut [&mut [f32]]) {
    if inputs.is_empty() {
        return;
    }
    let mut bands = vec![[0.0; BAND]; matrix.rows.div_ceil(BAND) * inputs.len()];
    pool.chunks(&mut bands, inputs.len(), |band, results| {
        let mut weights = vec![0.0; BAND * matrix.cols];
        for (row, weights) in (band * BAND..matrix.rows).zip(weights.chunks_mut(matrix.cols)) {
            matrix.kind.dequantise(matrix.row(row), weights);
        }
        Isa::best().vectorise(
            #[inline(always)]
            || {
                for (input, results) in inputs.iter().zip(results) {
                    for (weights, result) in weights.chunks(matrix.cols).zip(results) {
                        *result = dot(weights, input);
                    }
                }
            },
        );
    });
    for (index, out) in out.iter_mut().enumerate() {
        for (band, out) in out.chunks_mut(BAND).enumerate() {
            out.copy_from_slice(&bands[band * inputs.len() + index][..out.len()]);
        }
    }
}

/// Causal attention of each row of `q` over its sequence's cache.
pub fn attention(
    pool: &mut Pool,
    cache: &KvCache,
    layer: usize,
    batch: &[Segment],
    q: &[f32],
    out: &mut [f32],
) {
    let heads = cache.heads();
    let width = heads.group() * heads.dim;
    let mut groups = q.chunks(width).zip(out.chunks_mut(width));
    let mut tasks = Vec::new();
    for segment in batch {
        let end = segment.start + segment.rows;
        for start in (segment.start..end).step_by(ATTENTION_ROWS) {
            let positions = start..end.min(start + ATTENTION_ROWS);
            let mut by_head: Vec<_> = (0..heads.kv).map(|_| Vec::new()).collect();
            for (index, group) in groups.by_ref().take(positions.len() * heads.kv).enumerate() {
                by_head[index % heads.kv].push(group);
            }
            let task = |(head, rows)| (segment, head, positions.clone(), rows);
            tasks.extend(by_head.into_iter().enumerate().map(task));
        }
    }
    pool.chunks(&mut tasks, 1, |_, task| {
        let (segment, head, positions, rows) = &mut task[0];
        let [keys, values] = cache.read(layer, *head, &segment.pages, positions.end);
        for (position, (q, out)) in positions.zip(rows) {
            let seen = (position + 1) * heads.dim;
            for (q, out) in q.chunks(heads.dim).zip(out.chunks_mut(heads.dim)) {
                Isa::best().vectorise(
                    #[inline(always)]
                    || attend(q, &keys[..seen], &values[..seen], out),
                );
            }
        }
    });
}

/// `out = softmax(keys · q / sqrt(dim)) · values`, for one head of one row.
#[inline(always)]
fn attend(q: &[f32], keys: &[f32], values: &[f32], out: &mut [f32]) {
    let scale = 1.0 / (q.len() as f32).sqrt();
    let mut scores = vec![0.0; keys.len() / q.len()];
    for (score, key) in scores.iter_mut().zip(keys.chunks(q.len())) {
        *score = dot(q, key) * scale;
    }
    let best = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut total = 0.0;
    out.fill(0.0);
    for (score, value) in scores.iter().zip(values.chunks(q.len())) {
        let weight = (score - best).exp();
        total += f64::from(weight);
        add_scaled(out, weight, value);
    }
    out.iter_mut().for_each(|out| *out /= total as f32);
}
