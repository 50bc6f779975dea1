//! ZAYA1's attention, as far as it looks back along the sequence: its plain and tuned variants.

use lazaret_graph::{Convolve, Delay, HISTORY, Op, Projected, Side};

use super::Lowering;
use crate::dispatch::{Dispatch, Extent, Section, Traffic};

impl Lowering<'_> {
    /// Sets up a shader that includes `history.glsl`, all but the history itself.
    fn looking_back(&self, file: &'static str, threads: usize, from: Projected) -> Dispatch {
        self.in_cache(Dispatch::new(file, threads))
            .with("HISTORY", HISTORY)
            .reads("tables", Section::Tables)
            .reads("q", self.floats(from.q))
            .reads("k", self.floats(from.k))
            .reads("v", self.floats(from.v))
    }

    pub(super) fn plain_convolve(&mut self, op: Convolve, threads: usize) -> Dispatch {
        let shape = self.context.graph.attention;
        self.looking_back("convolve.comp", threads, op.from)
            .with("FIRST_HEAD", if op.side == Side::Keys { shape.heads } else { 0 })
            .over(Extent::ROWS, self.width(op.out) / shape.head_dim)
            .reads("history", self.context.placement.history[op.from.layer])
            .reads("channels", self.tensor(op.channels))
            .reads("mixing", self.tensor(op.mixing))
            .writes("result", self.make_floats(op.out))
    }

    pub(super) fn plain_delay(&mut self, op: Delay, threads: usize) -> Dispatch {
        self.looking_back("delay.comp", threads, op.from)
            .over(Extent::ROWS, 1)
            .reads("history", self.context.placement.history[op.from.layer])
            .writes("result", self.make_floats(op.out))
    }

    pub(super) fn remember(&self, from: Projected) -> Dispatch {
        self.looking_back("remember.comp", 256, from)
            .over(Extent::ROWS, 1)
            .count("rows", Extent::ROWS)
            .writes("history", self.context.placement.history[from.layer])
    }

    /// The queries, keys and values in one dispatch. If a span may have several rows, its last must
    /// not replace the history before its first has read it, and so a second dispatch does that.
    pub(super) fn convolve_qkv(&mut self, ops: &[Op]) -> Option<()> {
        let &[Op::Convolve(queries), Op::Convolve(keys), Op::Delay(values), Op::Remember(from)] =
            ops
        else {
            return None;
        };
        let graph = self.context.graph;
        let (shape, threads) = (graph.attention, self.most_threads());
        let groups = shape.heads + shape.kv_heads + 1;
        let tokens = self.tokens_sharing(groups, 3 * shape.head_dim * 4, threads * 16)?;
        let dispatch = self
            .looking_back("convolve_qkv.comp", threads, from)
            .with("TOKENS", tokens)
            .with("STORES", !self.replays)
            .over(Extent::Rows { times: 1, per: tokens }, groups)
            .count("rows", Extent::ROWS)
            .writes("history", self.context.placement.history[from.layer])
            .reads("channels", self.tensor(queries.channels))
            .reads("mixing", self.tensor(queries.mixing))
            .writes("queries", self.make_floats(queries.out))
            .writes("keys", self.make_floats(keys.out))
            .writes("values", self.make_floats(values.out))
            .moving(Traffic::Weights(graph.tensor(queries.mixing).bytes() as u64));
        self.push("", dispatch);
        if self.replays {
            self.push("remember", self.remember(from));
        }
        Some(())
    }
}
