//! How a matvec kernel's work is cut up: the order of its sums, and the shape of its workgroups.

use lazaret_formats::tiles::TILE_ROWS;
use lazaret_formats::{BLOCK, WeightType};
use lazaret_graph::MatMul;

use super::forms::Forms;
use super::{Lowering, halving};
use crate::dispatch::{Dispatch, Extent};

/// How a product's work is shared among threads.
pub(super) struct Share {
    /// The weight rows of a workgroup, and of all workgroups for one input.
    pub lanes: usize,
    pub outputs: usize,
    /// The matrices that a workgroup reads.
    pub matrices: usize,
    /// The experts that a workgroup takes side by side in a small batch.
    pub ranks: usize,
}

/// The order of summation (see `matvec.glsl`), which must not depend on the rows of the step.
struct Order {
    runs: usize,
    run_blocks: usize,
    chain_runs: usize,
    /// A workgroup's teams on matrix units: at least one for each chain of each matrix.
    chain_teams: usize,
}

/// A shader with its shape's constants set, and the vectors that a workgroup takes.
struct Shaped {
    dispatch: Dispatch,
    tokens: usize,
    ranks: usize,
}

impl Lowering<'_> {
    fn order(&self, product: &MatMul, share: &Share) -> Order {
        let (capabilities, tuning) =
            (self.context.target.capabilities, &self.context.target.tuning);
        let blocks = self.width(product.input) / BLOCK;
        let threads = (tuning.max_runs * TILE_ROWS / share.matrices).min(capabilities.max_threads);
        let most = (threads / share.lanes / share.ranks).max(1);
        // Powers of two, so that whole workgroups fill a core's threads.
        let teams = |threads: usize| 1_usize << (threads / share.outputs).max(1).ilog2();
        let run_blocks =
            blocks.div_ceil(teams(tuning.matvec_threads).max(tuning.min_runs).min(most));
        let runs = blocks.div_ceil(run_blocks);
        let chain_teams = teams(tuning.chain_threads).clamp(4, 8);
        Order {
            runs,
            run_blocks,
            chain_runs: runs.div_ceil(chain_teams / share.matrices),
            chain_teams,
        }
    }

    /// Whether the rows are few enough that each goes to its experts alone.
    pub(super) fn is_unsorted(&self) -> bool {
        let target = self.context.target;
        self.rows <= target.tuning.unsorted_rows
            && self.context.graph.experts_used * TILE_ROWS <= target.capabilities.max_threads
    }

    /// Whether some product of these rows might run on the device's int8 matrix units.
    pub(super) fn suits_matrices(&self) -> bool {
        let (target, tuning) = (self.context.target, &self.context.target.tuning);
        target.capabilities.integer_matrices.is_some()
            && (tuning.matrix_rows.iter().chain(&tuning.half_scale_rows))
                .any(|&[_, rows]| self.rows >= rows)
    }

    /// Sets up a shader that includes `matvec.glsl`, with the grid's x over the batch.
    pub(super) fn multiplying(
        &mut self,
        file: &'static str,
        products: &[MatMul],
        share: &Share,
        y: usize,
    ) -> Option<Dispatch> {
        let first = &products[0];
        let order = self.order(first, share);
        let Shaped { dispatch, tokens, ranks } = self
            .shape_for_matrices(file, products, share, &order, y)
            .or_else(|| self.shape_for_threads(file, products, share, &order, y))?;
        let forms = self.input_forms(products);
        let input = self.need(first.input, forms);
        let norm = self.held[first.input.0].unfinished_norm;
        let vectors = self.context.graph.vectors_per_row(first.out);
        let dispatch = dispatch
            .with("IN_WIDTH", self.width(first.input))
            .with("IN_ACROSS", self.across(first.input))
            .with("IN_NORM", norm.is_some())
            .with("IN_EPSILON", norm.unwrap_or(0.0))
            .with("LANES", share.lanes)
            .with("RANKS", ranks)
            .with("RUN_BLOCKS", order.run_blocks)
            .with("CHAIN_RUNS", order.chain_runs)
            .with("PAIRS_PER_INPUT", 1)
            .with("TOKENS", tokens)
            .with("GROUPED", false)
            .may_read("in_floats", forms.has(Forms::FLOATS).then_some(input.floats))
            .may_read("in_packed", forms.has(Forms::PACKED).then_some(input.packed))
            .may_read("in_squares", norm.map(|_| input.squares))
            .count("rows", Extent::ROWS)
            .over(Extent::Rows { times: vectors / ranks, per: tokens }, y)
            .moving(self.describe(products).1);
        let sorted = self.is_routed(first) && !self.is_unsorted();
        Some(if sorted { self.by_expert(dispatch, first, tokens) } else { dispatch })
    }

    fn input_forms(&self, products: &[MatMul]) -> Forms {
        products.iter().fold(Forms::NONE, |all, product| all.and(self.matvec_form(product)))
    }

    /// The shape for `matvec_matrices.glsl`, if it can take these products.
    fn shape_for_matrices(
        &self,
        file: &'static str,
        products: &[MatMul],
        share: &Share,
        order: &Order,
        y: usize,
    ) -> Option<Shaped> {
        let (capabilities, tuning) =
            (self.context.target.capabilities, &self.context.target.tuning);
        let [m, n, k] = capabilities.integer_matrices?;
        let kinds = || products.iter().map(|product| self.format(product.weight).kind);
        let factors = kinds().map(factors_of).max()?;
        let thresholds = if factors == 4 { &tuning.half_scale_rows } else { &tuning.matrix_rows };
        let [_, fewest] = thresholds.iter().rfind(|&&[tiles, _]| y >= tiles)?;
        let suits = self.rows >= *fewest
            && !self.is_routed(&products[0])
            && share.lanes == TILE_ROWS
            && self.input_forms(products) == Forms::PACKED
            && (share.matrices == 1 || kinds().next() == kinds().next_back());
        if !suits {
            return None;
        }
        let (subgroup, threads) = (capabilities.subgroup, order.chain_teams * TILE_ROWS);
        let chain_blocks = order.chain_runs * order.run_blocks;
        let is_long = y >= tuning.long_waves * tuning.cores;
        let aheads = if is_long { &tuning.long_ahead } else { &tuning.matrix_ahead };
        // Each type has a loop of its own.
        let loops = if kinds().all(|kind| Some(kind) == kinds().next()) { 1 } else { 2 };
        let ahead = |tokens: usize| {
            let most = aheads.get(tokens / n - 1).map_or(1, |most| most.div_ceil(loops));
            halving(most).find(|&ahead| chain_blocks.is_multiple_of(ahead)).unwrap_or(1)
        };
        let input_blocks = |tokens: usize| (subgroup / tokens).clamp(1, ahead(tokens));
        // Sums are joined in even shares, which leaves the most room for copies of the IQ4 table.
        let shared_tokens =
            |tokens: usize| tokens.div_ceil(tokens.div_ceil(subgroup.max(n))).next_multiple_of(n);
        let fits = |&(tokens, copies): &(usize, usize)| {
            let entries = input_blocks(tokens) * tokens;
            let stage = ((subgroup + entries) * 48).max(shared_tokens(tokens) * (subgroup + 4) * 4);
            let scales = (factors * subgroup + factors.min(3) * entries) * 4;
            let exchange = if subgroup < 32 { threads * 8 } else { 0 };
            threads / subgroup * (stage + scales) + copies * 1024 + exchange
                <= capabilities.shared_bytes
        };
        // A core has registers for about one workgroup at a time.
        let cost = |&(tokens, _): &(usize, usize)| {
            let waves = (y * self.rows.div_ceil(tokens)).div_ceil(tuning.cores);
            waves * (tuning.unpack_tokens + tokens)
        };
        let (tokens, copies) = (n..=tuning.matrix_tokens.max(n))
            .step_by(n)
            .filter_map(|tokens| {
                self.iq4_copies(products, tuning.iq4_copies)
                    .map(|copies| (tokens, copies))
                    .find(fits)
            })
            .min_by_key(cost)?;
        let dispatch = Dispatch::new(file, threads)
            .with("ON_MATRICES", true)
            .with("M", m)
            .with("N", n)
            .with("K", k)
            .with("FACTORS", factors)
            .with("AHEAD", ahead(tokens))
            .with("INPUT_BLOCKS", input_blocks(tokens))
            .with("SHARED_TOKENS", shared_tokens(tokens))
            .with("IQ4_COPIES", copies);
        Some(Shaped { dispatch, tokens, ranks: 1 })
    }

    /// The shape for `matvec_threads.glsl`.
    fn shape_for_threads(
        &self,
        file: &'static str,
        products: &[MatMul],
        share: &Share,
        &Order { runs, run_blocks, .. }: &Order,
        y: usize,
    ) -> Option<Shaped> {
        let (capabilities, tuning) =
            (self.context.target.capabilities, &self.context.target.tuning);
        let first = &products[0];
        let sorted = self.is_routed(first) && !self.is_unsorted();
        let is_unsorted_batch = self.is_routed(first) && !sorted && self.rows > 1;
        let ranks = if sorted { 1 } else { share.ranks };
        let most_tokens = match (self.is_routed(first), sorted) {
            // Fewer tokens to a workgroup, until there are enough workgroups.
            (false, _) => halving(self.rows)
                .find(|&tokens| tokens <= tuning.tokens && y * self.rows / tokens >= tuning.groups)
                .unwrap_or(1),
            (true, true) => tuning.expert_tokens,
            (true, false) => 1,
        };

        // In a batch, fewer and longer teams overlap one workgroup's start with another's end.
        let team_runs = |tokens: usize| {
            let workgroups =
                y * (self.rows * self.context.graph.vectors_per_row(first.out)).div_ceil(tokens);
            let spare = |wanted: usize| (workgroups * runs * share.lanes / wanted).max(1);
            let wanted = match tokens {
                1 if is_unsorted_batch => 1 << spare(tuning.unsorted_threads).min(runs).ilog2(),
                1 => 1,
                _ => spare(if sorted { tuning.expert_threads } else { tuning.batch_threads }),
            };
            let most = (ranks * runs / tokens.max(tuning.min_teams)).max(1);
            // Past eight tokens, a team for each run would leave no shared memory for its inputs.
            wanted.max(tokens.div_ceil(8)).min(most)
        };
        // A block of floats takes several times a quantised one's registers.
        let vectors = products.iter().map(|product| self.format(product.weight).vectors).max()?;
        let cost = share.matrices * vectors.max(1);
        let ahead = |tokens: usize| match tokens {
            1 if team_runs(1) > 1 => (tuning.unsorted_ahead / cost).clamp(1, run_blocks),
            1 if run_blocks * cost <= tuning.at_once => run_blocks,
            1 => (tuning.ahead / cost).clamp(1, run_blocks),
            _ => (tuning.batch_ahead / cost).clamp(1, run_blocks),
        };
        let threads = |tokens: usize| {
            (share.lanes * (ranks * runs.div_ceil(team_runs(tokens))).max(tokens))
                .next_multiple_of(32)
        };
        let packed = self.input_forms(products).has(Forms::PACKED);
        let fits = |&(tokens, copies): &(usize, usize)| {
            let exchange = if capabilities.subgroup < 32 { threads(tokens) * 8 } else { 0 };
            let staged = if packed { tokens * ahead(tokens) * 48 } else { 16 };
            let sums = share.matrices * tokens * ranks * runs * share.lanes * 4;
            sums + threads(tokens) / share.lanes * staged + copies * 1024 + exchange
                <= capabilities.shared_bytes
                && threads(tokens) <= capabilities.max_threads
        };
        let is_lone = self.rows == 1 && !self.is_routed(first) && y <= tuning.cores;
        let copies = self
            .iq4_copies(products, if is_lone { tuning.lone_iq4_copies } else { tuning.iq4_copies });
        let (tokens, copies) = halving(most_tokens)
            .flat_map(|tokens| copies.clone().map(move |copies| (tokens, copies)))
            .find(fits)?;

        let dispatch = Dispatch::new(file, threads(tokens))
            .with("ON_MATRICES", false)
            .with("TEAM_RUNS", team_runs(tokens))
            .with("AHEAD", ahead(tokens))
            .with("PACKED", packed)
            .with("IQ4_COPIES", copies);
        Some(Shaped { dispatch, tokens, ranks })
    }
}

/// The floats that a block of weights brings to the fold, as in `matvec_matrices.glsl`.
fn factors_of(kind: WeightType) -> usize {
    use WeightType::*;
    match kind {
        Q8_0 | IQ4_NL | IQ4_XS => 1,
        Q2_K | Q3_K | Q6_K => 4,
        _ => 2,
    }
}
