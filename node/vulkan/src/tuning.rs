//! The kernels' constants for each kind of device. `examples/sweep.rs` tries others.

use serde::{Deserialize, Serialize};

use crate::api::{Kind, Physical};

const NVIDIA: u32 = 0x10de;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tuning {
    /// Whether to use these where the device has them.
    pub subgroups: bool,
    pub integer_dot: bool,
    pub matrices: bool,

    /// The rows of one prompt step.
    pub prompt_rows: usize,
    /// A step is cut into submissions of about this many billion multiplications.
    pub submission_work: usize,

    /// A product takes fewer rows at a time if it would make fewer workgroups than this.
    pub groups: usize,
    pub pack_threads: usize,

    /// The threads that a one-row product should start, to keep memory busy.
    pub matvec_threads: usize,
    /// The fewest and the most runs that a weight row is cut into.
    pub min_runs: usize,
    pub max_runs: usize,
    /// The threads that a product of several rows should start, and a workgroup's fewest teams.
    pub batch_threads: usize,
    pub min_teams: usize,
    /// The threads that a product of rows sorted by expert should start.
    pub expert_threads: usize,
    /// A thread fetches a run of up to this many blocks all at once.
    pub at_once: usize,
    /// Otherwise, the blocks that it fetches in each turn: for one row, and for several.
    pub ahead: usize,
    pub batch_ahead: usize,
    /// The rows that share one read of the weights: in a dense product, and in an expert's.
    pub tokens: usize,
    pub expert_tokens: usize,
    /// Up to this many rows, each goes to its experts alone, and nothing is sorted.
    pub unsorted_rows: usize,
    /// The threads that a product of several such rows should start, and the blocks that a thread
    /// fetches in each turn where that gives it several runs.
    pub unsorted_threads: usize,
    pub unsorted_ahead: usize,
    /// Copies of the IQ4 table in shared memory. More mean fewer bank conflicts and a longer start.
    pub iq4_copies: usize,
    /// The same for a dense one-row product whose workgroups have a core each.
    pub lone_iq4_copies: usize,

    /// Pairs of tiles and rows, by rising tiles. A quantised dense product of at least so many tiles
    /// runs on matrix units from so many rows.
    pub matrix_rows: Vec<[usize; 2]>,
    /// The same for types with two scales to a block, which take two products there.
    pub half_scale_rows: Vec<[usize; 2]>,
    /// There a workgroup has eight teams, or four if that starts this many threads.
    pub chain_threads: usize,
    /// Its most rows.
    pub matrix_tokens: usize,
    /// The blocks that a thread has on their way, for one fragment of rows, for two, and so on.
    /// After these, one.
    pub matrix_ahead: Vec<usize>,
    /// The same for a product that gives each core `long_waves` tiles or more.
    pub long_ahead: Vec<usize>,
    pub long_waves: usize,
    /// For choosing a workgroup's rows: the device's cores, and the rows that cost as much as unpacking.
    pub cores: usize,
    pub unpack_tokens: usize,

    /// The most workgroups that one row's attention is split into.
    pub split_groups: usize,
    /// Up to this many rows, every split is started, and those that a row lacks end at once.
    pub all_splits_rows: usize,
    /// The most threads of a split's workgroup.
    pub split_threads: usize,
    /// Off the matrix units: its threads for each head, and the layers in a round, of which each has
    /// a 32nd fewer splits than the one before.
    pub head_threads: usize,
    pub staggered_layers: usize,
    /// Groups of at least this many heads are multiplied on matrix units.
    pub matrix_group: usize,
    /// There a workgroup has 32 threads for each head, and at least this many.
    pub matrix_split_threads: usize,
    /// The workgroups that start before the split that holds the row itself.
    pub longest_split_at: usize,
    pub merge_threads: usize,
    /// Up to this many rows, a whole workgroup merges each 32 dimensions.
    pub shared_merge_rows: usize,

    /// Tiles for dense products. The one that gives the busiest core the least work wins.
    pub tiles: Vec<Tile>,
    /// The rows of a tile that cost as much as unpacking its weights.
    pub unpack_rows: usize,
    /// Tiles for experts, largest first. The first that an expert's share of the rows half fills wins.
    pub expert_tiles: Vec<Tile>,
    pub flash_subgroups: usize,
    pub flash_keys: usize,
}

/// A workgroup's rows and columns, the inputs that it takes at a time, and a subgroup's rows and
/// columns.
pub(crate) type Tile = [usize; 5];

impl Tuning {
    pub(crate) fn of(physical: &Physical) -> Self {
        match (physical.kind, physical.vendor) {
            (Kind::Software, _) => Self::software(),
            (_, NVIDIA) => Self::nvidia(),
            _ => Self::portable(),
        }
    }

    /// Measured on an H100, with the three models of `docs/performance.md`.
    pub(crate) fn nvidia() -> Self {
        Self {
            subgroups: true,
            integer_dot: true,
            matrices: true,
            prompt_rows: 512,
            submission_work: 2000,
            // Just under its 132 cores.
            groups: 120,
            // With 256, a row of 2,560 took 8 µs rather than 5.5.
            pack_threads: 1024,
            // About what the cores hold at 64 registers a thread. 75,000 was up to 9% slower.
            matvec_threads: 160_000,
            // Half or twice as many was slower at 8 streams or at 32.
            batch_threads: 120_000,
            min_teams: 4,
            // 120,000 was 5 to 6% slower at 9 to 16 streams of the 30B, and 30,000 no faster.
            expert_threads: 60_000,
            min_runs: 8,
            // 16 decoded the 0.6B and the 30B a sixth slower: their narrow products have few tiles.
            max_runs: 32,
            // More at once, or further ahead, costs registers and so workgroups to a core: up to 8%.
            at_once: 4,
            ahead: 2,
            batch_ahead: 1,
            // 4 and 16 were both an eighth slower at 32 streams of the 0.6B. Two more than 8 keep
            // the rows in four shares up to 40, so the 33rd stream adds no pass over the weights.
            tokens: 10,
            expert_tokens: 4,
            // On an H200, sorting the 30B's rows is 14% slower at 8, 4% at 12, and level at 16.
            unsorted_rows: 12,
            // There the two together gain 7% at 8 rows. Fewer threads alone gain nothing.
            unsorted_threads: 100_000,
            unsorted_ahead: 4,
            // 1 copy was 9% slower, and 32 were 3%: with them the compiler takes more registers, and
            // a core holds fewer workgroups.
            iq4_copies: 16,
            // A copy for each lane leaves no conflict. The 4B decodes 2% faster.
            lone_iq4_copies: 32,
            // Few tiles leave most cores idle, where threads can share a tile among several. Many
            // keep memory busy on threads until a fragment is full.
            matrix_rows: vec![[0, 17], [40, 4], [256, 8]],
            // With twice the products to a block, matrix units need more rows to pay.
            half_scale_rows: vec![[0, 41], [40, 9], [256, 17]],
            // Always eight. Four sum twice the runs each: a step was up to 16% slower. Four for the
            // widest products alone gained 2% at 32 streams, lost 3% at 64, and made steeper steps.
            chain_threads: 10_000_000,
            // Eight fragments just fit in the registers.
            matrix_tokens: 64,
            // Two blocks for two fragments let a core hold two workgroups. On the 4B, one block was
            // 7% slower at 16 streams, and four for three fragments 6% slower at 17.
            matrix_ahead: vec![4, 2, 2],
            // One block for two fragments costs the 4B 3% at 9 to 16 streams. With two, its total
            // falls by over 10% at the 17th, whose third fragment leaves a core one workgroup.
            long_ahead: vec![2, 1, 2, 2, 2, 2],
            long_waves: 2,
            cores: 132,
            unpack_tokens: 24,
            // With 256, a split took its second page at 2,049 tokens, which cost the 0.6B 4%.
            split_groups: 512,
            // A new page then needs no new recording. Recordings of one step differ by up to 15 µs,
            // which made steps of 2.7% in the 0.6B's depth. The idle workgroups cost under 1%.
            all_splits_rows: 1,
            split_threads: 256,
            // The 0.6B at depth 16,000 is 5% slower with 128, and 3% with 32.
            head_threads: 64,
            // The 0.6B's layers then take their second pages 128 tokens apart. At once, those cost 4%.
            staggered_layers: 7,
            // Matrix units with 128 threads decode the 4B 5% faster at depth 4,800 than 256 threads
            // alone. For the 0.6B's two heads they gain 1% there, and lose 5% at 16,000.
            matrix_group: 3,
            matrix_split_threads: 128,
            // The 0.6B's dearest 128 tokens cost 2.3% with that split first, 1.8% with it at 96, and
            // 1.4% with it here.
            longest_split_at: 64,
            merge_threads: 256,
            shared_merge_rows: 4,
            // Several workgroups of four subgroups to a core hide each other's barriers. One of eight,
            // with 128 × 128, was 12% slower on the 4B. Its products of 2,560 outputs fill the cores
            // more evenly in tiles of 96 rows, which are 12% faster there.
            tiles: vec![
                [128, 64, 64, 64, 32],
                [96, 64, 64, 48, 32],
                [64, 64, 128, 32, 16],
                [32, 64, 128, 16, 16],
                [32, 32, 256, 16, 16],
            ],
            // Fitted to the 4B's products in tiles of 64, 96 and 128 rows, each to within 3%.
            unpack_rows: 100,
            // An expert of the 30B gets about 32 rows of a prompt step. 64 were 8% slower on an H200.
            expert_tiles: vec![[48, 128, 64, 48, 32], [16, 128, 64, 16, 16]],
            // 2 or 8 subgroups, and 32 keys, were each slower at depth 4,800.
            flash_subgroups: 4,
            flash_keys: 64,
        }
    }

    /// Not measured: NVIDIA's, scaled down for devices with about a third of the H100's cores.
    fn portable() -> Self {
        Self {
            // Under 200 ms even at the 2 TFLOP/s of a small integrated GPU.
            submission_work: 150,
            matvec_threads: 50_000,
            max_runs: 16,
            batch_threads: 40_000,
            expert_threads: 20_000,
            unsorted_threads: 35_000,
            // Rows that share an expert find less of it in a smaller cache.
            unsorted_rows: 8,
            groups: 48,
            cores: 48,
            all_splits_rows: 0,
            longest_split_at: 32,
            // Registers run out sooner.
            matrix_tokens: 32,
            ..Self::nvidia()
        }
    }

    /// For tests. Compiling is most of their time, so shaders unroll little; and there are few
    /// splits, so that a short cache already gives a split several pages.
    fn software() -> Self {
        Self {
            min_runs: 3,
            max_runs: 8,
            matvec_threads: 1000,
            batch_threads: 4000,
            expert_threads: 4000,
            min_teams: 2,
            at_once: 2,
            ahead: 1,
            pack_threads: 128,
            shared_merge_rows: 2,
            tokens: 4,
            expert_tokens: 2,
            unsorted_rows: 2,
            iq4_copies: 4,
            lone_iq4_copies: 4,
            matrix_rows: vec![[0, 8]],
            half_scale_rows: vec![[0, 8]],
            chain_threads: 3000,
            matrix_tokens: 16,
            matrix_ahead: vec![2],
            cores: 1,
            split_groups: 32,
            all_splits_rows: 1,
            longest_split_at: 4,
            split_threads: 128,
            merge_threads: 128,
            tiles: vec![[32, 64, 64, 16, 16], [16, 64, 32, 8, 16]],
            groups: 1,
            expert_tiles: vec![[16, 64, 32, 8, 16]],
            flash_keys: 32,
            ..Self::portable()
        }
    }

    /// With the fields of the JSON object `changes` replaced.
    pub(crate) fn changed(&self, changes: &str) -> Result<Self, String> {
        let read = || {
            let mut fields: serde_json::Map<_, _> =
                serde_json::from_value(serde_json::to_value(self)?)?;
            fields.extend(serde_json::from_str::<serde_json::Map<_, _>>(changes)?);
            serde_json::from_value::<Self>(fields.into())
        };
        let tuning = read().map_err(|error| error.to_string())?;
        tuning.flaw().map_or(Ok(tuning), |flaw| Err(flaw.to_owned()))
    }

    /// The first value that the kernels cannot be built with.
    fn flaw(&self) -> Option<&'static str> {
        let counts = [
            self.submission_work,
            self.batch_threads,
            self.expert_threads,
            self.unsorted_threads,
            self.unsorted_ahead,
            self.min_runs,
            self.max_runs,
            self.ahead,
            self.batch_ahead,
            self.split_groups,
            self.cores,
            self.long_waves,
            self.unpack_tokens,
            self.unpack_rows,
            self.head_threads,
            self.longest_split_at,
        ];
        let powers =
            [self.expert_tokens, self.iq4_copies, self.lone_iq4_copies, self.flash_subgroups];
        let aheads = self.matrix_ahead.iter().chain(&self.long_ahead);
        let threads =
            [self.split_threads, self.matrix_split_threads, self.merge_threads, self.pack_threads];
        let whole = |&[rows, columns, depth, own_rows, own_columns]: &Tile| {
            [rows, columns].iter().all(|n| (1..=256).contains(n))
                && [32, 64, 128, 256].contains(&depth)
                && rows.is_multiple_of(own_rows)
                && own_rows.is_multiple_of(8)
                && columns.is_multiple_of(own_columns)
                && own_columns.is_multiple_of(16)
        };
        let rules = [
            (counts.iter().all(|n| (1..=1 << 20).contains(n)), "counts are from 1 to 2^20"),
            ((1..=4096).contains(&self.prompt_rows), "prompt_rows is from 1 to 4096"),
            (
                powers.iter().chain(aheads).all(|n| n.is_power_of_two() && *n <= 32),
                "expert_tokens, copies, subgroups and blocks ahead are powers of two, up to 32",
            ),
            ((1..=32).contains(&self.tokens), "tokens is from 1 to 32"),
            ([8, 16, 32, 64].contains(&self.matrix_tokens), "matrix_tokens is 8, 16, 32 or 64"),
            (
                threads.iter().all(|n| [64, 128, 256, 512, 1024].contains(n)),
                "threads are powers of two from 64 to 1024",
            ),
            ((1..=16).contains(&self.staggered_layers), "staggered_layers is from 1 to 16"),
            ([32, 64].contains(&self.flash_keys), "flash_keys is 32 or 64"),
            (
                self.tiles.iter().chain(&self.expert_tiles).all(whole),
                "a tile is up to 256 each way, in whole subgroups of whole 8 × 16s",
            ),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, rule)| rule)
    }
}
