//! The gemm family: products of many rows on cooperative matrices.

use lazaret_graph::{Add, MatMul, Op, Value};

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
    fn tile_threads(
        &self,
        [rows, columns, depth, own_rows, own_columns]: Tile,
        spare: usize,
    ) -> Option<usize> {
        let capabilities = self.context.target.capabilities;
        let [m, ..] = capabilities.matrices?;
        let subgroups = rows / own_rows * (columns / own_columns);
        let threads = subgroups * capabilities.subgroup;
        let vectors =
            ((rows + columns) * (depth / 8 + 1)).max(subgroups * m * (own_columns / 4 + 1));
        let fits = vectors * 16 + spare <= capabilities.shared_bytes
            && threads <= capabilities.max_threads;
        (fits && own_rows.is_multiple_of(m) && threads >= 32).then_some(threads)
    }

    /// The workgroups that span the outputs of `products` in tiles of `columns`.
    fn tiles_across(&self, products: &[MatMul], gated: bool, columns: usize) -> usize {
        match gated {
            true => self.width(products[0].out).div_ceil(columns / 2),
            false => products.iter().map(|product| self.width(product.out).div_ceil(columns)).sum(),
        }
    }

    /// The tile that suits this many rows, its copies of the IQ4 table, and its threads.
    fn choose_tile(&self, products: &[MatMul], gated: bool) -> Option<(Tile, usize, usize)> {
        let (graph, tuning) = (self.context.graph, &self.context.target.tuning);
        let first = &products[0];
        let routed = self.is_routed(first);
        let tiles = if routed { &tuning.expert_tiles } else { &tuning.tiles };
        let mut possible = (tiles.iter().filter(|[_, columns, ..]| !gated || *columns >= 64))
            .filter_map(|&tile| {
                self.iq4_copies(products, tuning.iq4_copies).find_map(|copies| {
                    Some((tile, copies, self.tile_threads(tile, copies * 1024)?))
                })
            });
        if routed {
            let half_filled = |&([rows, ..], ..): &(Tile, usize, usize)| {
                2 * self.rows * graph.experts_used >= rows * self.experts(first)
            };
            return possible.clone().find(half_filled).or(possible.next_back());
        }
        // The product takes as long as its busiest core.
        possible.min_by_key(|&([rows, columns, ..], ..)| {
            let workgroups = self.rows.div_ceil(rows) * self.tiles_across(products, gated, columns);
            workgroups.div_ceil(tuning.cores) * columns * (rows + tuning.unpack_rows)
        })
    }

    /// Sets up `gemm.comp`.
    fn tiled(
        &mut self,
        products: &[MatMul],
        gated: bool,
        (tile, copies, threads): (Tile, usize, usize),
    ) -> Option<Dispatch> {
        let [rows, columns, depth, own_rows, own_columns] = tile;
        let first = &products[0];
        let dispatch = self
            .on_matrices(Dispatch::new("gemm.comp", threads))?
            .with("TILE_ROWS", rows)
            .with("TILE_COLUMNS", columns)
            .with("DEPTH", depth)
            .with("SUBGROUP_ROWS", own_rows)
            .with("SUBGROUP_COLUMNS", own_columns)
            .with("IN_WIDTH", self.width(first.input))
            .with(
                "IQ4_COPIES",
                if self.reads_iq4(products.iter().map(|product| product.weight)) {
                    copies
                } else {
                    0
                },
            )
            .with("GATED", gated)
            .with("GROUPED", false)
            .with("PAIRS_PER_INPUT", 1)
            .with("ADDS", false)
            .with("EMIT_FLOATS", true)
            .with("EMIT_HALVES", false)
            .over(Extent::Rows { times: 1, per: rows }, self.tiles_across(products, gated, columns))
            .count("rows", Extent::ROWS)
            .moving(self.describe(products).1);
        let dispatch = self
            .segments(dispatch, products)
            .reads("in_halves", self.need(first.input, Forms::HALVES).halves);
        Some(if self.is_routed(first) { self.by_expert(dispatch, first, rows) } else { dispatch })
    }

    /// Up to three products of one input, or one that is added to `residual`.
    pub(super) fn gemm(&mut self, products: &[MatMul], residual: Option<Value>) -> Option<()> {
        let tile = self.choose_tile(products, false)?;
        // A dispatch for each type, side by side: a loop that chose among types was a third slower.
        let graph = self.context.graph;
        for alike in
            products.chunk_by(|a, b| graph.tensor(a.weight).kind == graph.tensor(b.weight).kind)
        {
            let mut dispatch = self.tiled(alike, false, tile)?.with("ADDS", residual.is_some());
            for (product, name) in alike.iter().zip(RESULTS) {
                dispatch = dispatch.writes(name, self.make_floats(residual.unwrap_or(product.out)));
            }
            self.push(&self.describe(alike).0, dispatch);
        }
        Some(())
    }

    /// A product and its addition to the residual. With scales, that is a dispatch of its own.
    pub(super) fn gemm_residual(&mut self, product: MatMul, add: Add) -> Option<()> {
        self.gemm(&[product], add.scales.is_none().then_some(add.into))?;
        if add.scales.is_some() {
            self.plain(&Op::Add(add));
        }
        Some(())
    }

    /// Gate, up and SwiGLU, perhaps of experts that it first has to choose.
    pub(super) fn gemm_swiglu(&mut self, ops: &[Op]) -> Option<()> {
        let Op::SwiGlu(glu) = ops.last()? else { return None };
        if let Op::Route(route) = &ops[0] {
            self.route(route);
        }
        let products = products(ops);
        let dispatch = self.tiled(&products, true, self.choose_tile(&products, true)?)?;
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
