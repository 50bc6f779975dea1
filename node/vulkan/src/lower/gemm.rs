//! The gemm family: products of many rows on cooperative matrices.

use lazaret_graph::{MatMul, Op, Value};

use super::forms::Forms;
use super::{Lowering, RESULTS, products};
use crate::dispatch::{Dispatch, Extent};
use crate::tuning::Tile;

impl Lowering<'_> {
    /// Sets up a shader that includes `matrices.glsl`.
    pub(super) fn on_matrices(&self, dispatch: Dispatch) -> Option<Dispatch> {
        let [m, n, k] = self.context.target.capabilities.matrices?;
        Some(dispatch.with("M", m).with("N", n).with("K", k))
    }

    /// The threads of a tile, if the device can run it with `spare` bytes of shared memory left.
    fn tile_threads(&self, [rows, columns, depth, own_rows, own_columns]: Tile, spare: usize) -> Option<usize> {
        let capabilities = self.context.target.capabilities;
        let [m, ..] = capabilities.matrices?;
        let subgroups = rows / own_rows * (columns / own_columns);
        let threads = subgroups * capabilities.subgroup;
        let vectors = ((rows + columns) * (depth / 8 + 1)).max(subgroups * m * (own_columns / 4 + 1));
        let fits = vectors * 16 + spare <= capabilities.shared_bytes && threads <= capabilities.max_threads;
        (fits && own_rows >= m && threads >= 32).then_some(threads)
    }

    /// Sets up `gemm.comp` with the tile that suits this many rows.
    fn tiled(&mut self, products: &[MatMul], gated: bool) -> Option<Dispatch> {
        let (graph, tuning) = (self.context.graph, &self.context.target.tuning);
        let first = &products[0];
        let iq4 = self.reads_iq4(products.iter().map(|product| product.weight));
        let segments = if gated { &products[..1] } else { products };
        let across = |columns: usize| -> usize {
            segments.iter().map(|product| self.width(product.out).div_ceil(columns >> usize::from(gated))).sum()
        };
        let suits = |&([rows, columns, ..], _): &(Tile, usize)| match self.is_routed(first) {
            true => 2 * self.rows * graph.experts_used >= rows * self.experts(first),
            false => rows <= self.rows && self.rows / rows * across(columns) >= tuning.gemm_groups,
        };
        let tiles = if self.is_routed(first) { &tuning.expert_tiles } else { &tuning.tiles };
        let mut possible = (tiles.iter().filter(|[_, columns, ..]| !gated || *columns >= 64))
            .filter_map(|&tile| Some((tile, self.tile_threads(tile, usize::from(iq4) * 1024)?)));
        let ([rows, columns, depth, own_rows, own_columns], threads) =
            possible.clone().find(suits).or(possible.next_back())?;

        let dispatch = self
            .on_matrices(Dispatch::new("gemm.comp", threads))?
            .with("TILE_ROWS", rows)
            .with("TILE_COLUMNS", columns)
            .with("DEPTH", depth)
            .with("SUBGROUP_ROWS", own_rows)
            .with("SUBGROUP_COLUMNS", own_columns)
            .with("IN_WIDTH", self.width(first.input))
            .with("IQ4_COPIES", iq4)
            .with("GATED", gated)
            .with("GROUPED", false)
            .with("PAIRS_PER_INPUT", 1)
            .with("ADDS", false)
            .with("EMIT_FLOATS", true)
            .with("EMIT_HALVES", false)
            .over(Extent::Rows { times: 1, per: rows }, across(columns))
            .count("rows", Extent::ROWS)
            .moving(self.describe(products).1);
        let dispatch = self.segments(dispatch, products).reads("in_halves", self.need(first.input, Forms::HALVES).halves);
        Some(if self.is_routed(first) { self.by_expert(dispatch, first, rows) } else { dispatch })
    }

    /// Up to three products of one input, or one that is added to `residual`.
    pub(super) fn gemm(&mut self, products: &[MatMul], residual: Option<Value>) -> Option<()> {
        let mut dispatch = self.tiled(products, false)?.with("ADDS", residual.is_some());
        for (product, name) in products.iter().zip(RESULTS) {
            dispatch = dispatch.writes(name, self.make_floats(residual.unwrap_or(product.out)));
        }
        self.push(&self.describe(products).0, dispatch);
        Some(())
    }

    /// Gate, up and SwiGLU, perhaps of experts that it first has to choose.
    pub(super) fn gemm_swiglu(&mut self, ops: &[Op]) -> Option<()> {
        let Op::SwiGlu(glu) = ops.last()? else { return None };
        if let Op::Route(route) = &ops[0] {
            self.route(route);
        }
        let products = products(ops);
        let dispatch = self.tiled(&products, true)?;
        let (forms, out) = (self.make(glu.out, Forms::UNPACKED), self.held[glu.out.0].at);
        let dispatch = dispatch
            // Both matrices make one segment.
            .with("WIDTH1", 0)
            .with("EMIT_FLOATS", forms.has(Forms::FLOATS))
            .with("EMIT_HALVES", forms.has(Forms::HALVES))
            .may_write("result0", forms.has(Forms::FLOATS).then_some(out.floats))
            .may_write("out_halves", forms.has(Forms::HALVES).then_some(out.halves));
        self.push(&self.describe(&products).0, dispatch);
        Some(())
    }
}
