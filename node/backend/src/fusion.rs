//! Recognises the runs of operations that a variant can take at once.

use lazaret_graph::{Op, Side, Value};
use lazaret_registry::Covers;

/// How many of the first of `ops` form the run that `covers` describes.
pub(crate) fn run_length(covers: Covers, ops: &[Op]) -> Option<usize> {
    use Op::*;
    // A fused kernel need not store what passes between its operations.
    let run = |length: usize, between: &[Value]| {
        between.iter().all(|&value| !is_read(value, &ops[length..])).then_some(length)
    };
    match (covers, ops) {
        (Covers::One(kind), [op, ..]) if op.kind() == kind => Some(1),
        (Covers::Qkv, [MatMul(q), MatMul(k), MatMul(v), ..])
            if q.input == k.input && q.input == v.input =>
        {
            Some(3)
        }
        (Covers::GateUp, [MatMul(gate), MatMul(up), SwiGlu(glu), ..])
            if gate.input == up.input
                && (glu.gate, glu.up) == (gate.out, up.out)
                && gate.bias.or(up.bias).is_none() =>
        {
            run(3, &[gate.out, up.out])
        }
        (Covers::ProductAdd, [MatMul(product), Add(add), ..]) if add.value == product.out => {
            run(2, &[product.out])
        }
        (Covers::ProductAddNorm, _) => with_norm(Covers::ProductAdd, ops),
        (Covers::RopeStore, [HeadNorm(a), HeadNorm(b), Rope(q), Rope(k), KvWrite(store), ..])
            if (a.value, b.value, store.k) == (*q, *k, *k) =>
        {
            run(5, &[*k])
        }
        (Covers::RopeStore, [Rope(_), Rope(k), KvWrite(store), ..]) if store.k == *k => {
            run(3, &[*k])
        }
        (Covers::RopeAttention, _) => {
            let length = run_length(Covers::RopeStore, ops)?;
            match ops[length - 3..] {
                [Rope(q), _, KvWrite(store), Attention(attention), ..]
                    if (attention.q, attention.layer) == (q, store.layer) =>
                {
                    run(length + 1, &[q])
                }
                _ => None,
            }
        }
        (Covers::ExpertsUp, [Route(_), ExpertMatMul(gate), ExpertMatMul(up), SwiGlu(glu), ..])
            if gate.input == up.input && (glu.gate, glu.up) == (gate.out, up.out) =>
        {
            run(4, &[gate.out, up.out])
        }
        (Covers::ExpertsDown, [ExpertMatMul(down), ExpertSum(sum), Add(add), ..])
            if (sum.input, add.value) == (down.out, sum.out) =>
        {
            run(3, &[down.out, sum.out])
        }
        (Covers::ExpertsDownNorm, _) => with_norm(Covers::ExpertsDown, ops),
        (Covers::ConvolveQkv, [Convolve(q), Convolve(k), Delay(v), Remember(from), ..])
            if [q.from, k.from, v.from] == [*from; 3]
                && (q.side, k.side) == (Side::Queries, Side::Keys)
                && (q.channels, q.mixing) == (k.channels, k.mixing) =>
        {
            Some(4)
        }
        (Covers::RouterMlp, [Add(add), Norm(norm), ..])
            if add.scales.is_some() && norm.input == add.into =>
        {
            run_length(covers, &ops[1..]).map(|length| length + 1)
        }
        (
            Covers::RouterMlp,
            [Norm(norm), MatMul(a), Gelu(x), MatMul(b), Gelu(y), MatMul(c), ..],
        ) if [a.input, *x, b.input, *y, c.input] == [norm.out, a.out, a.out, b.out, b.out]
            && [a, b, c].map(|product| product.bias.is_some()) == [true, true, false] =>
        {
            run(6, &[norm.out, a.out, b.out])
        }
        _ => None,
    }
}

/// A run that ends in an addition, and the norm of that sum.
fn with_norm(covers: Covers, ops: &[Op]) -> Option<usize> {
    let length = run_length(covers, ops)?;
    match ops[length - 1..] {
        [Op::Add(add), Op::Norm(norm), ..] if norm.input == add.into => Some(length + 1),
        _ => None,
    }
}

/// Whether one of `ops` reads `value` before another replaces it.
fn is_read(value: Value, ops: &[Op]) -> bool {
    let next_use = ops.iter().find(|op| op.reads(value) || op.writes() == Some(value));
    next_use.is_some_and(|op| op.reads(value))
}
