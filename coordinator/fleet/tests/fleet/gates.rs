//! The gate on speed, on seeded noise like a shared machine's.

use fastrand::Rng;
use lazaret_fleet::rollout::speed::{Comparison, compare};
use lazaret_fleet::rollout::{Shape, StepTimes};

const TRIALS: u64 = 500;
const SHAPES: [Shape; 3] = [
    Shape { streams: 1, depth: 0 },
    Shape { streams: 8, depth: 0 },
    Shape { streams: 2, depth: 512 },
];

/// Every step has 2% of jitter, and one in twenty is pre-empted. For a fifth of the time, in spells
/// of some thirty steps, a neighbour makes the steps up to twice as long.
fn node(rng: &mut Rng, steps: usize, cost: impl Fn(Shape) -> f64) -> Vec<StepTimes> {
    let mut neighbour = 1.0;
    let mut noise = || {
        match neighbour > 1.0 {
            true if rng.f64() < 1.0 / 30.0 => neighbour = 1.0,
            false if rng.f64() < 1.0 / 120.0 => neighbour = 1.0 + rng.f64(),
            _ => {}
        }
        let jitter = 1.0 + 0.04 * (rng.f64() + rng.f64() + rng.f64() - 1.5);
        neighbour * jitter * if rng.f64() < 0.05 { 1.0 + 4.0 * rng.f64() } else { 1.0 }
    };
    let times = |shape: Shape| {
        let usual = 5000.0 + 300.0 * f64::from(shape.streams) + f64::from(shape.depth);
        StepTimes {
            shape,
            micros: (0..steps).map(|_| (usual * cost(shape) * noise()) as u32).collect(),
        }
    };
    SHAPES.map(times).into()
}

/// Of many first stages, each with one node against two.
fn findings(steps: usize, cost: impl Fn(Shape) -> f64) -> Vec<Comparison> {
    let trial = |seed| {
        let rng = &mut Rng::with_seed(seed);
        let rest = [node(rng, steps, |_| 1.0), node(rng, steps, |_| 1.0)].concat();
        compare(&node(rng, steps, &cost), &rest)
    };
    (0..TRIALS).map(trial).collect()
}

fn share(findings: &[Comparison], is_it: fn(&Comparison) -> bool) -> f64 {
    findings.iter().filter(|it| is_it(it)).count() as f64 / findings.len() as f64
}

fn passes(finding: &Comparison) -> bool {
    matches!(finding, Comparison::NoSlower { .. })
}

fn is_slower(finding: &Comparison) -> bool {
    matches!(finding, Comparison::Slower { .. })
}

#[test]
fn a_good_kernel_passes_99_times_in_100() {
    let passed = share(&findings(256, |_| 1.0), passes);
    assert!(passed >= 0.99, "{passed}");
}

#[test]
fn a_loss_of_a_tenth_is_refused_99_times_in_100() {
    let refused = share(&findings(256, |_| 1.1), is_slower);
    assert!(refused >= 0.99, "{refused}");
}

#[test]
fn a_loss_of_a_tenth_does_not_pass_for_want_of_samples() {
    for steps in [0, 8, 32, 64, 128] {
        let passed = share(&findings(steps, |_| 1.1), passes);
        assert!(passed <= 0.01, "{passed} with {steps} steps");
    }
}

#[test]
fn a_loss_at_one_shape_is_found_there_nine_times_in_ten() {
    let found = findings(256, |shape| if shape.streams == 8 { 1.3 } else { 1.0 });
    let is_there = |it: &Comparison| matches!(it, Comparison::Slower { at, .. } if at.streams == 8);
    assert!(share(&found, is_there) >= 0.9, "{}", share(&found, is_there));
}

#[test]
fn steps_of_unlike_depth_or_batch_are_never_compared() {
    let steps = node(&mut Rng::with_seed(1), 256, |_| 1.0);
    assert_eq!(compare(&steps[..1], &steps[1..]), Comparison::Unclear { at: SHAPES[0] });
}
