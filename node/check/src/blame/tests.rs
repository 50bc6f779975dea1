use lazaret_backend::{BackendKind, Feature, Sampling};

use super::*;

const STEPS: u64 = 32;

fn case(requests: usize) -> Case {
    let (backend, features) = (BackendKind::Vulkan, vec![Feature::Matrices]);
    let device = Device { backend, features, ..lazaret_cpu::device() };
    let suspects = Case::suspects(&device, &Flags::default());
    Case { suspects, requests, singly: false, budget: Budget::default() }
}

/// Whether `kernel`'s code runs.
fn runs(trial: &Trial, kernel: &str) -> bool {
    let base = BackendKind::Vulkan.variant(kernel).unwrap().builds_on;
    !trial.off.iter().any(|&off| off == kernel || Some(off) == base)
}

/// An experiment on a device where each step of a trial fails with the chance given.
fn experiment(case: Case, seed: u64, chance: impl Fn(&Trial) -> f64) -> (Verdict, Planner) {
    go_on(Planner::new(case), seed, chance)
}

fn go_on(mut planner: Planner, seed: u64, chance: impl Fn(&Trial) -> f64) -> (Verdict, Planner) {
    let dice = Sampling { seed, ..Sampling::GREEDY };
    let mut throws = (0..).map(|throw| dice.random_bits(throw) as f64 / u64::MAX as f64);
    loop {
        let trial = match planner.verdict() {
            Ok(verdict) => return (verdict, planner),
            Err(trial) => trial,
        };
        let chance = chance(&trial);
        let failure = (1..=STEPS).find(|_| throws.next().unwrap() < chance);
        let steps = failure.unwrap_or(STEPS);
        let took = Duration::from_millis(10 * steps);
        planner.record(trial, Outcome { steps, took, failure, device_lost: failure.is_some() });
    }
}

fn certain(case: Case, fails: impl Fn(&Trial) -> bool) -> (Verdict, Planner) {
    experiment(case, 0, |trial| f64::from(fails(trial)))
}

#[test]
fn any_one_kernel_is_named_within_the_budget_and_not_the_one_it_builds_on() {
    assert_eq!(case(1).suspects[..2], ["decode_split_rope", "decode_split"]);
    for kernel in case(1).suspects {
        let (verdict, planner) = certain(case(1), |trial| runs(trial, kernel));
        assert_eq!(verdict, Verdict::Kernel(vec![kernel]));
        assert!(planner.tallies().iter().map(|tally| tally.runs).sum::<u32>() < 25);
    }
}

#[test]
fn a_race_on_one_step_in_a_hundred_is_named_199_times_in_200() {
    let suspects = case(1).suspects;
    let right = (0..1000).filter(|&seed| {
        let kernel = suspects[seed % suspects.len()];
        let chance = |trial: &Trial| if runs(trial, kernel) { 0.01 } else { 0.0 };
        experiment(case(4), seed as u64, chance).0 == Verdict::Kernel(vec![kernel])
    });
    assert!(right.count() >= 995);
}

#[test]
fn a_broken_fallback_is_named_with_the_kernel_that_it_stands_in_for() {
    let roomy = Case { budget: Budget { device_losses: 12, ..Budget::default() }, ..case(1) };
    let both = ["decode_split", "grouped_attention"];
    let (verdict, _) = certain(roomy, |trial| both.iter().any(|kernel| runs(trial, kernel)));
    assert_eq!(verdict, Verdict::Kernel(both.to_vec()));
}

#[test]
fn a_fault_that_control_prompts_meet_with_every_kernel_off_is_the_nodes() {
    assert_eq!(certain(case(3), |_| true).0, Verdict::Node);
    assert_eq!(experiment(case(3), 1, |_| 0.01).0, Verdict::Node);
    assert_eq!(certain(case(0), |trial| trial.work == Work::Batch).0, Verdict::Node);
}

#[test]
fn one_request_among_a_hundred_is_found_at_the_cost_of_five_devices() {
    let (verdict, planner) =
        certain(case(100), |trial| matches!(trial.work, Work::Batch | Work::Alone(7)));
    assert_eq!((verdict, planner.device_losses), (Verdict::Request(7), 5));
}

#[test]
fn no_request_is_charged_with_a_fault_that_needs_its_company() {
    assert_eq!(certain(case(3), |trial| trial.work == Work::Batch).0, Verdict::Unexplained);
}

#[test]
fn a_fault_that_does_not_come_back_in_a_hundred_runs_is_not_reproduced() {
    let (verdict, planner) = certain(case(1), |_| false);
    assert_eq!((verdict, planner.tallies()[0].runs), (Verdict::NotReproduced, 100));
}

#[test]
fn an_experiment_stops_at_either_end_of_its_budget() {
    let few = Budget { device_losses: 3, ..Budget::default() };
    let (verdict, planner) = certain(Case { budget: few, ..case(1) }, |_| true);
    assert_eq!((verdict, planner.device_losses), (Verdict::Unexplained, 3));
    let brief = Budget { time: Duration::from_secs(1), ..Budget::default() };
    let (verdict, planner) = certain(Case { budget: brief, ..case(1) }, |_| false);
    assert_eq!((verdict, planner.tallies()[0].runs), (Verdict::NotReproduced, 4));
}

#[test]
fn slowness_is_sought_with_one_kernel_off_at_a_time() {
    let roomy = Budget { device_losses: u32::MAX, ..Budget::default() };
    let slow = || Case { singly: true, budget: roomy, ..case(0) };
    let (verdict, _) = certain(slow(), |trial| runs(trial, "norm_pack") || trial.off.len() > 1);
    assert_eq!(verdict, Verdict::Kernel(vec!["norm_pack"]));
    assert_eq!(certain(slow(), |_| true).0, Verdict::Node);
    let (verdict, planner) = certain(slow(), |_| false);
    assert_eq!((verdict, planner.tallies()[0].runs), (Verdict::NotReproduced, 1));
}

#[test]
fn a_clue_spares_the_device_and_a_false_one_does_not_change_the_verdict() {
    let losses = |guilty, named: &[&str], evidence| {
        let named = named.iter().map(|&name| name.to_owned()).collect();
        let (mut planner, mut clues) = (Planner::new(case(1)), Clues { named, ..Clues::default() });
        clues.read(evidence);
        planner.heed(BackendKind::Vulkan, &clues);
        let (verdict, planner) = go_on(planner, 0, |trial| f64::from(runs(trial, guilty)));
        assert_eq!(verdict, Verdict::Kernel(vec![guilty]));
        planner.device_losses
    };
    let blind = losses("norm_pack", &[], "");
    assert!(losses("norm_pack", &["norm_pack"], "") == 2 && blind > 2);
    assert_eq!(losses("norm_pack", &["plain_embed", "norm_pack"], ""), 2);
    assert!(losses("norm_pack", &["gemm_qkv", "rope_store"], "ring gfx timeout") > 2);
    for evidence in ["amdgpu: [gfxhub] page fault", "ring gfx timeout"] {
        assert!(losses("grouped_attention", &[], evidence) < losses("grouped_attention", &[], ""));
    }
}
