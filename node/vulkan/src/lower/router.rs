//! ZAYA1's router in one dispatch, and the sizing of kernels like it, in which one workgroup reads
//! a whole small matrix.

use lazaret_graph::Op;

use super::{Lowering, halving, products};
use crate::dispatch::{Dispatch, Extent};

/// The most rows that share one such read.
const MOST_TOKENS: usize = 8;

impl Lowering<'_> {
    /// Such a workgroup waits on memory, so it is large. That sets the order of its sums, which is
    /// why the rows have no say.
    pub(super) fn most_threads(&self) -> usize {
        let target = self.context.target;
        target.tuning.pack_threads.max(64).min(1 << target.capabilities.max_threads.ilog2())
    }

    /// The rows that each of a row's `groups` workgroups is to take: as many as leave the device
    /// full and fit in shared memory, at `token_bytes` each beside `fixed_bytes`.
    pub(super) fn tokens_sharing(
        &self,
        groups: usize,
        token_bytes: usize,
        fixed_bytes: usize,
    ) -> Option<usize> {
        let (target, threads) = (self.context.target, self.most_threads());
        let exchange = if target.capabilities.subgroup < 32 { threads * 8 } else { 0 };
        let spare = (self.rows * groups / target.tuning.groups.max(1)).max(1);
        halving(MOST_TOKENS.min(threads / 32).min(self.rows).min(1 << spare.ilog2())).find(
            |tokens| {
                tokens * token_bytes + fixed_bytes + exchange <= target.capabilities.shared_bytes
            },
        )
    }

    pub(super) fn router_mlp(&mut self, ops: &[Op]) -> Option<()> {
        let (carry, norm) = match ops {
            [Op::Add(add), Op::Norm(norm), ..] => (Some((add.value, add.scales?)), norm),
            [Op::Norm(norm), ..] => (None, norm),
            _ => return None,
        };
        let layers = products(ops);
        let &[first, second, last] = layers.as_slice() else { return None };
        let (width, out_width) = (self.width(norm.input), self.width(last.out));
        if [first, second].iter().any(|layer| self.width(layer.out) != width) {
            return None;
        }
        let threads = self.most_threads();
        let iq4 = self.reads_iq4(layers.iter().map(|layer| layer.weight));
        let token_bytes = (width + threads.max(width).max(out_width)) * 4;
        let tokens = self.tokens_sharing(1, token_bytes, usize::from(iq4) * 1024)?;
        let (label, traffic) = self.describe(&layers);
        let dispatch = Dispatch::new("router_mlp.comp", threads)
            .with("WIDTH", width)
            .with("OUT_WIDTH", out_width)
            .with("TOKENS", tokens)
            .with("CARRIES", carry.is_some())
            .with("EPSILON", norm.epsilon)
            .with("IQ4_COPIES", iq4)
            .with("FORMAT0", self.format(first.weight))
            .with("FORMAT1", self.format(second.weight))
            .with("FORMAT2", self.format(last.weight))
            .over(Extent::Rows { times: 1, per: tokens }, 1)
            .count("rows", Extent::ROWS)
            .may_read("last_state", carry.map(|(state, _)| self.floats(state)))
            .may_read("scales", carry.map(|(_, scales)| self.tensor(scales)))
            .reads("norm", self.tensor(norm.weight))
            .reads("weights0", self.tensor(first.weight))
            .reads("weights1", self.tensor(second.weight))
            .reads("weights2", self.tensor(last.weight))
            .reads("bias0", self.tensor(first.bias?))
            .reads("bias1", self.tensor(second.bias?))
            .writes("state", self.make_floats(norm.input))
            .writes("logits", self.make_floats(last.out));
        self.push(&label, dispatch.moving(traffic));
        Some(())
    }
}
