//! The tuned variants of attention, and of what prepares its heads.

use lazaret_backend::{PAGE_TOKENS, Role, Span, Step};
use lazaret_graph::{Attention, HeadNorm, KvWrite, Op, Value};

use super::forms::Forms;
use super::{Context, Lowering};
use crate::dispatch::{Dispatch, Extent, Section, Traffic};

/// Scratch is sized for this many splits of each head.
pub(crate) const MAX_SPLITS: usize = 128;

impl Context<'_> {
    /// The most splits of `decode_split`. They depend on the model and the device, never on the batch.
    pub(crate) fn splits(&self) -> usize {
        (self.target.tuning.split_groups / self.graph.attention.kv_heads).clamp(2, MAX_SPLITS)
    }

    /// The splits that `step` starts for each row. Those that a row lacks change nothing.
    pub(crate) fn started_splits(&self, step: &Step) -> usize {
        let longest = step.spans.iter().map(Span::end).max().unwrap_or(0);
        match step.role {
            Role::Prompt => 1,
            Role::Generated if step.rows() <= self.target.tuning.all_splits_rows => self.splits(),
            Role::Generated => longest.div_ceil(PAGE_TOKENS).min(self.splits()),
        }
    }

    /// The rows in a tile of `flash_attention`.
    pub(crate) fn tile_rows(&self) -> usize {
        self.target.tuning.flash_subgroups
            * self.target.capabilities.matrices.map_or(16, |[m, ..]| m)
    }
}

/// The operations that prepare a layer's heads.
struct Preparation {
    q: Value,
    store: KvWrite,
    norms: Option<[HeadNorm; 2]>,
}

impl Preparation {
    fn of(ops: &[Op]) -> Option<Self> {
        let (norms, rest) = match ops {
            [Op::HeadNorm(q), Op::HeadNorm(k), rest @ ..] => (Some([*q, *k]), rest),
            _ => (None, ops),
        };
        match rest {
            [Op::Rope(q), _, Op::KvWrite(store), ..] => Some(Self { q: *q, store: *store, norms }),
            _ => None,
        }
    }
}

impl Lowering<'_> {
    /// Sets up a shader that includes `cache.glsl`.
    pub(super) fn in_cache(&self, dispatch: Dispatch) -> Dispatch {
        let shape = self.context.graph.attention;
        dispatch
            .with("PAGE", PAGE_TOKENS)
            .with("HEADS", shape.heads)
            .with("KV_HEADS", shape.kv_heads)
            .with("HEAD_DIM", shape.head_dim)
            .reads("step_rows", Section::Rows)
    }

    /// The same, for one that reads a layer's cache through the parameters `keys` and `values`.
    pub(super) fn attending(
        &self,
        dispatch: Dispatch,
        layer: usize,
        [keys, values]: [&'static str; 2],
    ) -> Dispatch {
        let shape = self.context.graph.attention;
        let cache = self.context.placement.cache[layer];
        self.in_cache(dispatch)
            .reads("tables", Section::Tables)
            .reads(keys, cache[0])
            .reads(values, cache[1])
            .moving(Traffic::PerCachedToken(shape.kv_bytes_per_token() / shape.layers as u64))
    }

    /// Sets up a shader that includes `head.glsl`. With `store`, it writes the cache.
    fn preparing(
        &self,
        dispatch: Dispatch,
        norms: Option<[HeadNorm; 2]>,
        store: Option<KvWrite>,
    ) -> Dispatch {
        let cache = store.map(|store| self.context.placement.cache[store.layer]);
        self.rotating(dispatch)
            .with("HEAD_NORM", norms.is_some())
            .with("Q_EPSILON", norms.map_or(0.0, |[q, _]| q.epsilon))
            .with("K_EPSILON", norms.map_or(0.0, |[_, k]| k.epsilon))
            .may_read("q_norm", norms.map(|[q, _]| self.tensor(q.weight)))
            .may_read("k_norm", norms.map(|[_, k]| self.tensor(k.weight)))
            .may_read("k", store.map(|store| self.floats(store.k)))
            .may_read("v", store.map(|store| self.floats(store.v)))
            .may_write("keys", cache.map(|[keys, _]| keys))
            .may_write("values", cache.map(|[_, values]| values))
    }

    /// Prepares and stores K and V, and with `queries` prepares Q as well.
    pub(super) fn rope_store(&mut self, ops: &[Op], queries: bool) -> Option<()> {
        const THREADS: usize = 128;
        let Preparation { q, store, norms } = Preparation::of(ops)?;
        let shape = self.context.graph.attention;
        let heads = shape.kv_heads + if queries { shape.heads } else { 0 };
        let dispatch = self
            .preparing(self.in_cache(Dispatch::new("rope_store.comp", THREADS)), norms, Some(store))
            .with("QUERIES", queries)
            .over(Extent::ROWS, heads.div_ceil(THREADS / 32))
            .may_read("q", queries.then(|| self.floats(q)));
        let forms = if queries { self.make(q, Forms::UNPACKED) } else { Forms::NONE };
        self.push("store", self.emitting(dispatch, q, forms));
        Some(())
    }

    /// Attention in `splits` splits, perhaps with the preparation of its heads.
    pub(super) fn split_attention(&mut self, ops: &[Op], splits: usize) -> Option<()> {
        let Context { graph, placement, target, .. } = self.context;
        let Op::Attention(attention) = ops.last()? else { return None };
        let shape = graph.attention;
        let threads = target.tuning.split_threads.min(target.capabilities.max_threads);
        // A team of 32 threads takes each head, and their sums have to fit in shared memory.
        let fits = |group: usize| {
            let words =
                group * (shape.head_dim + PAGE_TOKENS + 1 + threads.max(4 * shape.head_dim));
            (words + shape.head_dim + 2 * threads) * 4 <= target.capabilities.shared_bytes
        };
        let group = (1..=threads / 32).rfind(|&group| shape.group() % group == 0 && fits(group))?;

        let on_matrices = target.capabilities.matrices.is_some_and(|[m, n, _]| {
            let cached = (PAGE_TOKENS * (shape.head_dim / 8 + 1))
                .max(shape.head_dim * (PAGE_TOKENS / 8 + 1))
                * 16;
            let rows = m * (2 * (shape.head_dim + 8) + 6 * (PAGE_TOKENS + 8) + 4 * n);
            let fits = cached + rows + (shape.head_dim + 2 * threads) * 4
                <= target.capabilities.shared_bytes;
            fits && splits > 1 && (target.tuning.matrix_group..=m).contains(&group)
        });
        let wanted = match on_matrices {
            true => (32 * group).max(target.tuning.matrix_split_threads),
            // With fewer threads than dimensions, a page would not fit in their registers.
            false => {
                (target.tuning.head_threads.max(32) * group).max(shape.head_dim).max(PAGE_TOKENS)
            }
        };
        let threads = wanted.next_power_of_two().min(threads);
        // A second page costs threads far more than matrix units, so their layers begin it in turn.
        let turn = if on_matrices { 0 } else { attention.layer % target.tuning.staggered_layers };
        let cycle = splits - turn * splits / 32;

        let preparation = Preparation::of(ops);
        // A row can store its own K and V only if no other workgroup is to read them.
        let stores = preparation.is_some() && !self.replays && group == shape.group();
        if preparation.is_some() && !stores {
            self.rope_store(ops, false)?;
        }
        let (norms, store) =
            preparation.as_ref().map_or((None, None), |p| (p.norms, Some(p.store)));
        let dispatch = Dispatch::new("decode_split.comp", threads).with("ON_MATRICES", on_matrices);
        let dispatch = if on_matrices { self.on_matrices(dispatch)? } else { dispatch };
        let mut dispatch = self
            .preparing(
                self.attending(dispatch, attention.layer, ["cached_keys", "cached_values"]),
                norms,
                store.filter(|_| stores),
            )
            .with("GROUP", group)
            .with("SPLITS", splits)
            .with("LONGEST_AT", target.tuning.longest_split_at)
            .with("ROTATES", preparation.is_some())
            .with("STORES", stores)
            .reads("q", self.floats(attention.q))
            .count("cycle", cycle.into());
        // The first splits have the most pages, so they start first.
        dispatch.grid = [
            (shape.heads / group).into(),
            if splits > 1 { Extent::Splits } else { 1.into() },
            Extent::ROWS,
        ];
        if splits == 1 {
            let dispatch = dispatch.writes("sums", self.make_floats(attention.out));
            self.push("", dispatch);
            return Some(());
        }
        self.push(
            "splits",
            dispatch.writes("sums", placement.split_sums).writes("totals", placement.split_totals),
        );

        let threads = target.tuning.merge_threads.min(target.capabilities.max_threads);
        let shared = self.rows <= target.tuning.shared_merge_rows;
        let merge = self
            .in_cache(Dispatch::new("merge.comp", threads))
            .with("SPLITS", splits)
            .with("SHARED", shared)
            .over(
                self.width(attention.out).div_ceil(if shared { 32 } else { threads }),
                Extent::ROWS,
            )
            .reads("sums", placement.split_sums)
            .reads("totals", placement.split_totals)
            .count("cycle", cycle.into());
        let forms = self.make(attention.out, Forms::ANY);
        self.push("merge", self.emitting(merge, attention.out, forms));
        Some(())
    }

    pub(super) fn flash_attention(&mut self, attention: &Attention) -> Option<()> {
        /// The vectors of shared memory for each row: 128 bytes, and 16 of padding.
        const ROW_STRIDE: usize = 9;
        let Context { graph, target, .. } = self.context;
        let head_dim = graph.attention.head_dim;
        let fits = |&(keys, side_by_side): &(usize, bool)| {
            let (k, v) = (keys * (head_dim / 8 + 1), head_dim * (keys / 8 + 1));
            let cached = if side_by_side { k + v } else { k.max(v) };
            (cached + self.context.tile_rows() * ROW_STRIDE) * 16
                <= target.capabilities.shared_bytes
        };
        let (keys, side_by_side) = [target.tuning.flash_keys, 32]
            .into_iter()
            .flat_map(|keys| [(keys, true), (keys, false)])
            .find(fits)?;
        let threads = target.tuning.flash_subgroups * target.capabilities.subgroup;
        let dispatch = self
            .attending(
                self.on_matrices(Dispatch::new("flash_attention.comp", threads))?,
                attention.layer,
                ["keys", "values"],
            )
            .with("KEYS", keys)
            .with("ROW_STRIDE", ROW_STRIDE)
            .with("SIDE_BY_SIDE", side_by_side)
            .over(graph.attention.heads, Extent::Tiles)
            .reads("tiles", Section::Tiles)
            .reads("q", self.need(attention.q, Forms::HALVES).halves);
        let forms = self.make(attention.out, Forms::UNPACKED);
        self.push("", self.emitting(dispatch, attention.out, forms));
        Some(())
    }
}
