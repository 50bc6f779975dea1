//! The matvec family: products that stream weights past a few rows.

use lazaret_formats::tiles::TILE_ROWS;
use lazaret_graph::{Add, MatMul, Norm, Op, Value};

use super::forms::Forms;
use super::matvec_shape::Share;
use super::{Lowering, RESULTS, products};
use crate::dispatch::{Dispatch, Extent};

/// A matrix of no more tiles than this, such as a router, would leave most of a GPU idle. Its
/// workgroups take `NARROW_LANES` rows each instead of a tile.
const NARROW_TILES: usize = 8;
const NARROW_LANES: usize = 4;

impl Lowering<'_> {
    /// Up to three products of one input.
    pub(super) fn matvec(&mut self, products: &[MatMul]) -> Option<()> {
        let outputs: usize = products.iter().map(|product| self.width(product.out)).sum();
        let lanes = if outputs <= NARROW_TILES * TILE_ROWS { NARROW_LANES } else { TILE_ROWS };
        self.matvec_to_floats(products, &Share { lanes, outputs, matrices: 1, ranks: 1 }, outputs)
    }

    fn matvec_to_floats(&mut self, products: &[MatMul], share: &Share, width: usize) -> Option<()> {
        let dispatch = self.multiplying("matvec.comp", products, share, width / share.lanes)?;
        let mut dispatch = self.segments(dispatch, products);
        for (product, name) in products.iter().zip(RESULTS) {
            dispatch = dispatch.writes(name, self.make_floats(product.out));
        }
        self.push(&self.describe(products).0, dispatch);
        Some(())
    }

    /// Gate, up and SwiGLU, perhaps of experts that it first has to choose.
    pub(super) fn matvec_swiglu(&mut self, ops: &[Op]) -> Option<()> {
        let (&[gate, up], Op::SwiGlu(glu)) = (products(ops).as_slice(), ops.last()?) else {
            return None;
        };
        let route = if let Op::Route(route) = &ops[0] { Some(route) } else { None };
        let own_route = route.filter(|_| self.is_unsorted());
        if let (Some(route), None) = (route, own_route) {
            self.route(route);
        }
        let width = self.width(glu.out);
        let outputs = width * self.context.graph.vectors_per_row(glu.out);
        let share = Share { lanes: TILE_ROWS, outputs, matrices: 2, ranks: 1 };
        let mut dispatch = self
            .multiplying(
                "matvec_swiglu.comp",
                &[gate, up],
                &share,
                width / TILE_ROWS + usize::from(own_route.is_some()),
            )?
            .with("FORMAT0", self.format(gate.weight))
            .with("FORMAT1", self.format(up.weight))
            .with("ROUTES", own_route.is_some())
            .reads("gate", self.tensor(gate.weight))
            .reads("up", self.tensor(up.weight));
        if let Some(route) = own_route {
            dispatch = self.routing(dispatch, route);
        }
        let forms = self.make(glu.out, Forms::ANY);
        self.push(&self.describe(&[gate, up]).0, self.emitting(dispatch, glu.out, forms));
        Some(())
    }

    /// A product, or the weighted sum of the experts', added to the residual, and perhaps its norm.
    pub(super) fn matvec_residual(&mut self, ops: &[Op]) -> Option<()> {
        let product = *products(ops).first()?;
        let (add, norm) = match ops {
            [.., Op::Add(add), Op::Norm(norm)] => (add, Some(norm)),
            [.., Op::Add(add)] => (add, None),
            _ => return None,
        };
        let fused_norm = norm.filter(|norm| self.readers_finish_norms(norm.out));
        let width = self.width(add.into);
        let ranks = self.context.graph.vectors_per_row(product.out);
        let share = Share { lanes: TILE_ROWS, outputs: width * ranks, matrices: 1, ranks };

        if self.is_routed(&product) && !self.is_unsorted() {
            self.matvec_to_floats(&[product], &share, width)?;
            self.combine(product.out, add, fused_norm);
        } else {
            let dispatch = self
                .multiplying("matvec_residual.comp", &[product], &share, width / TILE_ROWS)?
                .with("FORMAT0", self.format(product.weight))
                .with("ROUTED", self.is_routed(&product))
                .with("EXPERTS", self.experts(&product))
                .with("BIAS", product.bias.is_some())
                .reads("weights", self.tensor(product.weight))
                .may_read("bias", product.bias.map(|bias| self.tensor(bias)))
                .may_read(
                    "choices",
                    self.is_routed(&product).then_some(self.context.placement.choices),
                );
            let dispatch = self.adding(dispatch, add, fused_norm);
            self.push(&self.describe(&[product]).0, dispatch);
        }
        if let (Some(norm), None) = (norm, fused_norm) {
            self.norm_pack(norm);
        }
        Some(())
    }

    /// Adds the weighted sum of the experts' vectors to the residual.
    pub(super) fn combine(&mut self, experts: Value, add: &Add, norm: Option<&Norm>) {
        let dispatch = Dispatch::new("combine.comp", 256)
            .with("USED", self.context.graph.experts_used)
            .over(Extent::ROWS, self.width(add.into).div_ceil(256))
            .reads("source", self.floats(experts))
            .reads("choices", self.context.placement.choices);
        let dispatch = self.adding(dispatch, add, norm);
        self.push("combine", dispatch);
    }

    /// Sets up a shader that includes `residual.glsl`.
    fn adding(&mut self, dispatch: Dispatch, add: &Add, norm: Option<&Norm>) -> Dispatch {
        let (dispatch, residual) = (self.scaling(dispatch, add), add.into);
        let dispatch =
            dispatch.with("NORM", norm.is_some()).writes("residual", self.make_floats(residual));
        let Some(norm) = norm else { return self.emitting(dispatch, residual, Forms::NONE) };
        let forms = self.make(norm.out, Forms::ANY);
        self.held[norm.out.0].unfinished_norm = Some(norm.epsilon);
        self.emitting(dispatch, norm.out, forms)
            .reads("norm", self.tensor(norm.weight))
            .writes("out_squares", self.held[norm.out.0].at.squares)
    }
}
