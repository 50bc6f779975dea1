//! Qualifying a kernel, by `lazaret check` and on a running node. Steps are timed by the test clock.

use std::fs;

use lazaret_proto::{
    DrillKind, DrillRequest, Qualification, QualificationVerdict, QualifyRequest, Standing,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tonic::{Code, Status};

use crate::health::{drill, health, kernels_off};
use crate::model::TinyModel;
use crate::node::{Rig, failure, lazaret, signal};

const CLOCK: &str = "LAZARET_TEST_CLOCK";
const SPLIT: &str = "decode_split";

/// A node that serves without `decode_split`.
async fn without_split(context: &str) -> Rig {
    let args = ["--allow-drills", "--kernel", "decode_split=off", "--ctx-size", context];
    Rig::start_with(TinyModel::sound(), &args, &[(CLOCK, "1".into())]).await
}

fn question(rig: &Rig, kernel: &str, on: bool) -> QualifyRequest {
    let content_hash = rig.status.content_hash.clone();
    QualifyRequest { content_hash, kernel: kernel.into(), on, ..Default::default() }
}

async fn ask(rig: &Rig, question: QualifyRequest) -> Result<Qualification, Status> {
    Ok(rig.care.clone().qualify(question).await?.into_inner())
}

/// The first word of each reason for a refusal.
fn objections(found: &Qualification) -> Vec<&str> {
    let is_refused = found.verdict() == QualificationVerdict::Refused;
    assert_eq!(is_refused, !found.reasons.is_empty(), "{found:?}");
    found.reasons.iter().filter_map(|reason| reason.split(':').next()).collect()
}

async fn with_drill(rig: &Rig, drill: DrillRequest, on: bool) -> Qualification {
    rig.drill(crate::health::drill(DrillKind::Clear, None)).await;
    rig.drill(drill).await;
    ask(rig, question(rig, SPLIT, on)).await.unwrap()
}

fn by(by: f64, kind: DrillKind) -> DrillRequest {
    DrillRequest { by: Some(by), ..drill(kind, SPLIT) }
}

#[tokio::test]
async fn a_kernel_that_is_racy_wrong_slower_or_faulty_is_refused_and_opens_no_incident() {
    let rig = without_split("256").await;
    for (drill, expected) in [
        (DrillRequest { rate: Some(0.05), ..by(0.001, DrillKind::Drift) }, &["racy"][..]),
        (by(1.0, DrillKind::Drift), &["racy", "wrong"]),
        (by(1.1, DrillKind::Slow), &["slower"]),
        (drill(DrillKind::Crash, SPLIT), &["faults"]),
        (DrillRequest { past_depth: Some(150), ..drill(DrillKind::Nan, SPLIT) }, &["faults"]),
    ] {
        let found = with_drill(&rig, drill, true).await;
        assert_eq!(objections(&found), expected, "{}", found.table);
        assert_eq!(rig.answer(rig.request(5)).await.plan_hash.unwrap(), rig.status.plan_hash);
    }
    let model = rig.standing(Standing::Healthy).await;
    assert_eq!((health(&model).incidents.len(), model.faults.len()), (0, 0));
    assert_eq!((kernels_off(&model), model.kernels[SPLIT].dispatches), (vec![SPLIT], 0));
}

#[tokio::test]
async fn a_cliff_of_16_percent_past_2048_tokens_is_refused_and_marked() {
    let cliff = DrillRequest { past_depth: Some(2048), ..by(1.16, DrillKind::Slow) };
    let found = with_drill(&without_split("2304").await, cliff, true).await;
    assert_eq!(found.reasons, ["cliff: decode takes 16% longer past 2048 tokens"]);
    let marked: Vec<_> =
        found.table.lines().filter(|row| row.contains("**cliff, +16%**")).collect();
    assert!(matches!(marked[..], [row] if row.contains("decode from 2048")), "{}", found.table);
}

#[tokio::test]
async fn off_is_refused_for_a_broken_fallback_but_its_speed_is_only_reported() {
    let rig = without_split("256").await;
    let fallback = |by, kind| DrillRequest { by: Some(by), ..drill(kind, "grouped_attention") };
    let slow = with_drill(&rig, fallback(2.0, DrillKind::Slow), false).await;
    assert_eq!(slow.verdict(), QualificationVerdict::Passed);
    assert!((slow.speed_ratio.unwrap() - 1.0 / 2.04).abs() < 0.001, "{}", slow.table);
    let broken = with_drill(&rig, fallback(1.0, DrillKind::Drift), false).await;
    assert_eq!(objections(&broken), ["racy", "wrong"]);
}

#[tokio::test]
async fn a_lone_node_qualifies_a_kernel_between_requests_which_keep_their_plan_and_their_bits() {
    let rig = without_split("256").await;
    let undisturbed = rig.answer(rig.request(40)).await;
    let client = async {
        loop {
            let answer = rig.answer(rig.request(40)).await;
            assert!(
                answer.tokens == undisturbed.tokens && answer.plan_hash == undisturbed.plan_hash
            );
        }
    };
    let found = tokio::select! {
        () = client => return,
        found = ask(&rig, question(&rig, SPLIT, true)) => found.unwrap(),
    };
    assert_eq!(found.verdict(), QualificationVerdict::Passed, "{}", found.table);
    assert!(found.speed_ratio.unwrap() > 1.0);
}

#[tokio::test]
async fn speed_alone_is_compared_on_the_batch_that_was_asked_for() {
    let rig = without_split("256").await;
    rig.drill(DrillRequest { min_batch: Some(8), ..by(1.5, DrillKind::Slow) }).await;
    for (streams, expected) in [(7, &[][..]), (8, &["slower"])] {
        let timing = QualifyRequest { speed_only: true, streams, ..question(&rig, SPLIT, true) };
        assert_eq!(objections(&ask(&rig, timing).await.unwrap()), expected);
    }
}

#[tokio::test]
async fn a_kernel_that_never_runs_is_not_passed_and_one_call_at_a_time_is_taken() {
    let rig = without_split("256").await;
    let experts = ask(&rig, question(&rig, "matvec_experts_up", true)).await.unwrap();
    assert!(experts.unused && objections(&experts) == ["unused"]);
    let plain = ask(&rig, question(&rig, "plain_norm", false)).await;
    assert_eq!(plain.unwrap_err().code(), Code::InvalidArgument);

    // The first call cannot end while its engine is frozen, and is dropped.
    signal(rig.status.engine_pid, Signal::STOP);
    let second = async {
        rig.coordinator
            .model(|model| {
                health(model).checks.get("qualifying").is_some_and(|doing| doing.starts_with(SPLIT))
            })
            .await;
        ask(&rig, question(&rig, "rope_store", true)).await
    };
    tokio::select! {
        first = ask(&rig, question(&rig, SPLIT, true)) => panic!("{first:?}"),
        second = second => assert_eq!(second.unwrap_err().code(), Code::Unavailable),
    }
    signal(rig.status.engine_pid, Signal::CONT);
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}

async fn check(model: &TinyModel, args: &str) -> (bool, String) {
    let mut check = lazaret("check", &[&model.arg(), "--allow-drills", "--ctx-size", "160"]);
    check.env(CLOCK, "1").env("LAZARET_DATA_DIR", model.path().with_file_name("data"));
    let output = check.args(args.split_whitespace()).output().await.unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

#[tokio::test]
async fn check_goes_through_the_kernels_of_the_plan_and_computes_the_reference_once() {
    let model = TinyModel::sound();
    let (passed, report) = check(&model, "--json --kernel matvec=off").await;
    let report: Value = serde_json::from_str(&report).unwrap();
    let kernels = report["kernels"].as_array().unwrap();
    let names = kernels.iter().map(|kernel| kernel["kernel"].as_str().unwrap());
    assert!(passed && names.eq([SPLIT, "rope_store", "flash_attention"]), "{report:#}");
    for kernel in kernels {
        let numerics = &kernel["off"]["numerics"];
        assert_eq!(
            (&kernel["verdict"], &kernel["off"]["dispatches"]),
            (&json!("passed"), &json!(0))
        );
        assert_eq!(numerics["repeats_agreeing"], 100);
        for role in ["generated", "prompt"] {
            assert_eq!(numerics[role]["tokens"], 512);
            assert!(numerics[role]["kl"].as_f64().unwrap() < 1e-5, "{numerics:#}");
        }
    }

    let computed = || {
        let files = fs::read_dir(model.path().with_file_name("data/references")).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().modified().unwrap()).collect::<Vec<_>>()
    };
    let before = computed();
    let (passed, table) = check(&model, "--kernel decode_split").await;
    assert!(passed && table.contains("| `decode_split`") && table.contains("- On: passed"));
    assert_eq!((before.len(), computed()), (1, before));
}

#[tokio::test]
async fn check_fails_with_the_reason_for_a_kernel_that_it_cannot_pass_or_find() {
    let model = TinyModel::sound();
    let (passed, table) = check(&model, "--kernel gemm").await;
    assert!(!passed && table.contains("unused: "), "{table}");
    for (args, advice) in [
        (["--kernel", "decode_spilt"], "did you mean decode_split?"),
        (["--kernel", "plain_norm"], "is a plain kernel"),
        (["--ctx-size", "100"], "give --ctx-size 160 or more"),
    ] {
        let said = failure("check", &[&[&*model.arg()], &args[..]].concat()).await;
        assert!(said.contains(advice), "{said}");
    }
}
