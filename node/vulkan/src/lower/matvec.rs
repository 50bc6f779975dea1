//! The matvec family: products that stream weights past a few rows.

use lazaret_formats::BLOCK;
use lazaret_formats::tiles::TILE_ROWS;
use lazaret_graph::{MatMul, Norm, Op, Value};

use super::forms::Forms;
use super::{Lowering, RESULTS, halving, products};
use crate::dispatch::{Dispatch, Extent};

/// A matrix of no more tiles than this, such as a router, would leave most of a GPU idle. Its
/// workgroups take `NARROW_LANES` rows each instead of a tile.
const NARROW_TILES: usize = 8;
const NARROW_LANES: usize = 4;

/// How a product's work is shared among threads.
struct Share {
    /// The weight rows of a workgroup, and of all workgroups for one input.
    lanes: usize,
    outputs: usize,
    /// The matrices that each thread reads.
    matrices: usize,
    /// The experts that a workgroup takes side by side in a small batch.
    ranks: usize,
}

impl Lowering<'_> {
    /// The runs that a weight row is cut into, and the blocks in each. This is the order of
    /// summation, so it must not depend on the rows of the step.
    fn runs(&self, product: &MatMul, share: &Share) -> (usize, usize) {
        let target = self.context.target;
        let blocks = self.width(product.input) / BLOCK;
        let threads = (target.tuning.max_runs * TILE_ROWS / share.matrices)
            .min(target.capabilities.max_threads);
        let most = (threads / share.lanes / share.ranks).max(1);
        // A power of two, so that whole workgroups fill a core's threads.
        let wanted = (1 << (target.tuning.matvec_threads / share.outputs).max(1).ilog2())
            .max(target.tuning.min_runs);
        let run_blocks = blocks.div_ceil(wanted.min(most));
        (blocks.div_ceil(run_blocks), run_blocks)
    }

    /// Whether the rows are few enough that each goes to its experts alone.
    fn is_unsorted(&self) -> bool {
        let target = self.context.target;
        self.rows <= target.tuning.unsorted_rows
            && self.context.graph.experts_used * TILE_ROWS <= target.capabilities.max_threads
    }

    /// Sets up a shader that includes `matvec.glsl`, with the grid's x over the batch.
    fn multiplying(
        &mut self,
        file: &'static str,
        products: &[MatMul],
        share: &Share,
        y: usize,
    ) -> Option<Dispatch> {
        let (capabilities, tuning) =
            (self.context.target.capabilities, &self.context.target.tuning);
        let first = &products[0];
        let (runs, run_blocks) = self.runs(first, share);
        let sorted = self.is_routed(first) && !self.is_unsorted();
        let ranks = if sorted { 1 } else { share.ranks };
        let most_tokens = match (self.is_routed(first), sorted) {
            // Fewer tokens to a workgroup, until there are enough workgroups.
            (false, _) => halving(tuning.tokens.min(self.rows))
                .find(|tokens| y * self.rows / tokens >= tuning.groups)
                .unwrap_or(1),
            (true, true) => tuning.expert_tokens,
            (true, false) => 1,
        };

        // A block of floats takes several times a quantised one's registers.
        let vectors = products.iter().map(|product| self.format(product.weight).vectors).max()?;
        let cost = share.matrices * vectors.max(1);
        let ahead = |tokens: usize| match tokens {
            1 if run_blocks * cost <= tuning.at_once => run_blocks,
            1 => (tuning.ahead / cost).clamp(1, run_blocks),
            _ => (tuning.batch_ahead / cost).clamp(1, run_blocks),
        };
        // With several tokens, fewer and longer teams overlap one workgroup's start with another's end.
        let team_runs = |tokens: usize| {
            let workgroups =
                y * (self.rows * self.context.graph.vectors_per_row(first.out)).div_ceil(tokens);
            let spare =
                if tokens > 1 { workgroups * runs * share.lanes / tuning.batch_threads } else { 1 };
            spare.clamp(1, (runs / tokens.max(tuning.min_teams)).max(1))
        };
        let threads = |tokens: usize| {
            (share.lanes * (ranks * runs.div_ceil(team_runs(tokens))).max(tokens))
                .next_multiple_of(32)
        };
        let forms =
            products.iter().fold(Forms::NONE, |all, product| all.and(self.matvec_form(product)));
        let fits = |&(tokens, copies): &(usize, usize)| {
            let exchange = if capabilities.subgroup < 32 { threads(tokens) * 8 } else { 0 };
            let staged = if forms.has(Forms::PACKED) { tokens * ahead(tokens) * 48 } else { 16 };
            let sums = share.matrices * tokens * ranks * runs * share.lanes * 4;
            sums + threads(tokens) / share.lanes * staged + copies * 1024 + exchange
                <= capabilities.shared_bytes
                && threads(tokens) <= capabilities.max_threads
        };
        let (tokens, copies) = halving(most_tokens)
            .flat_map(|tokens| self.iq4_copies(products).map(move |copies| (tokens, copies)))
            .find(fits)?;

        let (threads, team_runs) = (threads(tokens), team_runs(tokens));
        let input = self.need(first.input, forms);
        let norm = self.held[first.input.0].unfinished_norm;
        let dispatch = Dispatch::new(file, threads)
            .with("IN_WIDTH", self.width(first.input))
            .with("IN_NORM", norm.is_some())
            .with("IN_EPSILON", norm.unwrap_or(0.0))
            .with("LANES", share.lanes)
            .with("RANKS", ranks)
            .with("RUNS", runs)
            .with("TEAM_RUNS", team_runs)
            .with("RUN_BLOCKS", run_blocks)
            .with("AHEAD", ahead(tokens))
            .with("PACKED", forms.has(Forms::PACKED))
            .with("PAIRS_PER_INPUT", 1)
            .with("TOKENS", tokens)
            .with("IQ4_COPIES", copies)
            .with("GROUPED", false)
            .may_read("in_floats", forms.has(Forms::FLOATS).then_some(input.floats))
            .may_read("in_packed", forms.has(Forms::PACKED).then_some(input.packed))
            .may_read("in_squares", norm.map(|_| input.squares))
            .count("rows", Extent::ROWS)
            .over(
                Extent::Rows {
                    times: self.context.graph.vectors_per_row(first.out) / ranks,
                    per: tokens,
                },
                y,
            )
            .moving(self.describe(products).1);
        Some(if sorted { self.by_expert(dispatch, first, tokens) } else { dispatch })
    }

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
        let (residual, norm) = match ops {
            [.., Op::Add(add), Op::Norm(norm)] => (add.into, Some(norm)),
            [.., Op::Add(add)] => (add.into, None),
            _ => return None,
        };
        let fused_norm = norm.filter(|norm| self.readers_finish_norms(norm.out));
        let width = self.width(residual);
        let ranks = self.context.graph.vectors_per_row(product.out);
        let share = Share { lanes: TILE_ROWS, outputs: width * ranks, matrices: 1, ranks };

        if self.is_routed(&product) && !self.is_unsorted() {
            self.matvec_to_floats(&[product], &share, width)?;
            self.combine(product.out, residual, fused_norm);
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
            let dispatch = self.adding(dispatch, residual, fused_norm);
            self.push(&self.describe(&[product]).0, dispatch);
        }
        if let (Some(norm), None) = (norm, fused_norm) {
            self.norm_pack(norm);
        }
        Some(())
    }

    /// Adds the weighted sum of the experts' vectors to the residual.
    pub(super) fn combine(&mut self, experts: Value, residual: Value, norm: Option<&Norm>) {
        let dispatch = Dispatch::new("combine.comp", 256)
            .with("USED", self.context.graph.experts_used)
            .over(Extent::ROWS, self.width(residual).div_ceil(256))
            .reads("source", self.floats(experts))
            .reads("choices", self.context.placement.choices);
        let dispatch = self.adding(dispatch, residual, norm);
        self.push("combine", dispatch);
    }

    /// Sets up a shader that includes `residual.glsl`.
    fn adding(&mut self, dispatch: Dispatch, residual: Value, norm: Option<&Norm>) -> Dispatch {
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
