use lazaret_formats::{BLOCK, WeightType};

use super::{Noise, assert_close, bits};
use crate::{Finish, Isa, Matrix, Operands, PackedWeights, Pool, Target, plain};

/// Two whole strips and a part of one.
const ROWS: usize = 75;
const COLS: usize = 512;

const STORE: Target = Target { matrix: 0, bias: None, finish: Finish::Store };

/// Random bytes, kept group by group where they stand for weights near 1.
fn random_weights(kind: WeightType, seed: usize) -> Vec<u8> {
    let (mut noise, mut data) = (Noise::new(seed), Vec::new());
    let mut weights = vec![0.0; kind.group_weights()];
    while data.len() < ROWS * kind.row_bytes(COLS) {
        let group: Vec<u8> = (0..kind.group_bytes()).map(|_| noise.next() as u8).collect();
        kind.dequantise(&group, &mut weights);
        if weights.iter().all(|w| w.abs() < 4.0) && weights.iter().any(|w| w.abs() > 0.1) {
            data.extend(group);
        }
    }
    data
}

/// Activations that int8 blocks hold with no rounding, each block at a scale of its own.
fn whole_inputs(rows: usize) -> Vec<f32> {
    let mut noise = Noise::new(rows);
    let mut inputs = noise.floats(rows * COLS, 127.0);
    for block in inputs.chunks_mut(BLOCK) {
        block[noise.next() as usize % BLOCK] = -127.0;
        let scale = 1.0 / (64 << (noise.next() % 3)) as f32;
        block.iter_mut().for_each(|x| *x = x.round() * scale);
    }
    inputs
}

fn matrix(kind: WeightType, data: &[u8]) -> Matrix<'_> {
    Matrix { kind, rows: ROWS, cols: COLS, data }
}

fn by_plain(matrix: Matrix, input: &[f32]) -> Vec<f32> {
    let inputs: Vec<_> = input.chunks(COLS).collect();
    let mut out = vec![f32::NAN; inputs.len() * ROWS];
    let mut rows: Vec<_> = out.chunks_mut(ROWS).collect();
    plain::matmul(&mut Pool::new(1).unwrap(), matrix, &inputs, &mut rows);
    out
}

struct Tuned {
    pool: Pool,
    weights: PackedWeights,
    operands: Operands,
}

impl Tuned {
    fn new(isa: Isa, threads: usize, matrices: &[Matrix]) -> Self {
        let mut pool = Pool::new(threads).unwrap();
        let weights = PackedWeights::new(isa, &mut pool, matrices).unwrap();
        Self { pool, weights, operands: Operands::default() }
    }

    /// The result holds ones beforehand.
    fn run(&mut self, target: Target, input: &[f32], experts: Option<&[usize]>) -> Vec<f32> {
        let mut out = vec![1.0; experts.map_or(input.len() / COLS, <[_]>::len) * ROWS];
        self.operands.load(&mut self.pool, &self.weights, &[target], (input, COLS), experts);
        self.operands.multiply(&mut self.pool, &self.weights, &[target], vec![&mut out]);
        self.pool.rest();
        out
    }
}

fn for_each_type_and_isa(test: impl Fn(Matrix, Isa, &str)) {
    for kind in WeightType::ALL {
        let data = random_weights(kind, 0);
        Isa::all().for_each(|isa| test(matrix(kind, &data), isa, &format!("{kind} on {isa:?}")));
    }
}

#[test]
fn activations_that_need_no_rounding_give_the_plain_product() {
    for_each_type_and_isa(|matrix, isa, case| {
        let mut tuned = Tuned::new(isa, 1, &[matrix]);
        for input in [1, 2, 3, 4, 5, 6, 7, 49].map(whole_inputs) {
            assert_close(&tuned.run(STORE, &input, None), &by_plain(matrix, &input), 2e-4, case);
        }
    });
}

#[test]
fn activations_are_rounded_to_the_nearest_level() {
    let exact = whole_inputs(3);
    let mut nudged = exact.clone();
    for (block, nudges) in
        nudged.chunks_mut(BLOCK).zip(Noise::new(1).floats(3 * COLS, 0.49).chunks(BLOCK))
    {
        let largest = block.iter().fold(0.0f32, |top, x| top.max(x.abs()));
        for (x, nudge) in block.iter_mut().zip(nudges).filter(|(x, _)| x.abs() < largest) {
            *x += nudge * largest / 127.0;
        }
    }
    let data = random_weights(WeightType::Q4_K, 0);
    for isa in Isa::all() {
        let mut tuned = Tuned::new(isa, 1, &[matrix(WeightType::Q4_K, &data)]);
        assert_eq!(bits(&tuned.run(STORE, &nudged, None)), bits(&tuned.run(STORE, &exact, None)));
    }
}

#[test]
fn the_largest_codes_and_levels_do_not_saturate() {
    let input = [[1.0; COLS], [-1.0; COLS]].concat();
    for kind in WeightType::ALL.into_iter().filter(|kind| kind.is_quantised()) {
        for fill in [0x00, 0x7f, 0x80, 0xff] {
            // Every byte but those of the f16 scales, which are found as the ones that make NaN.
            let mut group = random_weights(kind, 0)[..kind.group_bytes()].to_vec();
            for pair in (0..group.len()).step_by(2) {
                group[pair..pair + 2].fill(0xff);
                let block = kind.block(&group, 0);
                let is_scale = block.d.is_nan() || block.dmin.is_nan();
                group[pair..pair + 2].copy_from_slice(&if is_scale {
                    [0, 0x3c]
                } else {
                    [fill; 2]
                });
            }
            let data = group.repeat(ROWS * COLS / kind.group_weights());
            let expected = by_plain(matrix(kind, &data), &input);
            for isa in Isa::all() {
                let got = Tuned::new(isa, 1, &[matrix(kind, &data)]).run(STORE, &input, None);
                let case = format!("{kind} of {fill:#x} on {isa:?}");
                assert_close(&got, &expected, expected[0].abs() * 1e-5, &case);
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_beside_any_others_on_any_threads() {
    let input = Noise::new(2).floats(100 * COLS, 2.0);
    for_each_type_and_isa(|matrix, isa, case| {
        let together = Tuned::new(isa, 3, &[matrix]).run(STORE, &input, None);
        let mut tuned = Tuned::new(isa, 1, &[matrix]);
        for rows in [1, 2, 3, 4, 5, 6, 13, 48, 64] {
            let few = tuned.run(STORE, &input[(100 - rows) * COLS..], None);
            assert_eq!(bits(&few), bits(&together[(100 - rows) * ROWS..]), "{case}, {rows} rows");
        }
    });
}

#[test]
fn a_number_that_is_not_finite_spoils_its_own_row_and_no_other() {
    for_each_type_and_isa(|matrix, isa, case| {
        let mut input = whole_inputs(4);
        (input[40], input[2 * COLS + 7]) = (f32::NAN, f32::INFINITY);
        input[3 * COLS..].fill(0.0);
        let out = Tuned::new(isa, 1, &[matrix]).run(STORE, &input, None);
        let finite = out.chunks(ROWS).map(|row| row.iter().filter(|x| x.is_finite()).count());
        assert_eq!(finite.collect::<Vec<_>>(), [0, ROWS, 0, ROWS], "{case}");
    });
}

#[test]
fn biases_residuals_and_gates_are_applied_to_the_sums() {
    let (input, bias) = (whole_inputs(5), Noise::new(3).floats(ROWS, 1.0));
    let data = [WeightType::Q5_K, WeightType::BF16].map(|kind| (kind, random_weights(kind, 1)));
    let matrices = data.each_ref().map(|(kind, data)| matrix(*kind, data));
    let [first, second] = matrices.map(|matrix| by_plain(matrix, &input));
    let added: Vec<_> = first.iter().zip(bias.iter().cycle()).map(|(x, b)| x + b + 1.0).collect();
    let mut gated = vec![0.0; first.len()];
    plain::swiglu(&first, &second, &mut gated);
    for isa in Isa::all() {
        let mut tuned = Tuned::new(isa, 2, &matrices);
        let add = Target { bias: Some(&bias), finish: Finish::Add, ..STORE };
        assert_close(&tuned.run(add, &input, None), &added, 2e-4, isa.name());
        let gate = Target { finish: Finish::Gate { up: 1 }, ..STORE };
        assert_close(&tuned.run(gate, &input, None), &gated, 1e-2, isa.name());
    }
}

#[test]
fn grouping_by_expert_gives_each_choice_its_own_experts_product() {
    let input = Noise::new(4).floats(60 * COLS, 2.0);
    // Expert 2 takes more than one panel, and expert 3 none.
    let experts: Vec<usize> = (0..60).flat_map(|row| [2, row % 3 % 2]).collect();
    for kind in [WeightType::Q4_K, WeightType::F16] {
        let data = [0, 1, 2, 3].map(|seed| random_weights(kind, seed));
        let mut tuned = Tuned::new(Isa::best(), 2, &data.each_ref().map(|data| matrix(kind, data)));
        let grouped = tuned.run(STORE, &input, Some(&experts));
        for (choice, (got, &matrix)) in grouped.chunks(ROWS).zip(&experts).enumerate() {
            let alone =
                tuned.run(Target { matrix, ..STORE }, &input[choice / 2 * COLS..][..COLS], None);
            assert_eq!(bits(got), bits(&alone), "{kind}, choice {choice}");
        }
    }
}
