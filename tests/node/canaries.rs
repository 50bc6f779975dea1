//! Faults that raise no error: wrong answers and slowness.

use std::fs;

use lazaret_proto::{
    Accusation, DrillKind, DrillRequest, GenerateRequest, Standing, Verdict, accusation,
};

use crate::health::{DRILLED, drill, health, kernels_off};
use crate::node::{Answer, Rig};

const WATCHFUL: &[&str] = &["--canary-interval", "0.1"];

async fn accuse(rig: &Rig, fault: accusation::Fault) {
    let (content_hash, plan_hash) = (rig.status.content_hash.clone(), rig.status.plan_hash.clone());
    let accusation =
        Accusation { content_hash, plan_hash, fault: Some(fault), ..Default::default() };
    rig.care.clone().accuse(accusation).await.unwrap();
}

#[tokio::test]
async fn canaries_pass_beside_any_traffic_and_catch_drift_that_begins_past_2048_tokens() {
    let rig = Rig::start(&[DRILLED, WATCHFUL].concat()).await;
    let client = async {
        for length in (1..90).cycle() {
            rig.answer(rig.request(length)).await;
        }
    };
    // A tiny model's pacer may be done before the client is held. That round has no pace.
    let paced = async {
        rig.coordinator.model(|model| health(model).pace.is_some()).await;
        rig.baseline().await
    };
    let watched = tokio::select! {
        () = client => return,
        watched = paced => watched,
    };
    assert_eq!(watched.checks["canaries"], "passed, to a depth of 2144");
    assert_eq!(watched.incidents, []);

    rig.drill(DrillRequest { past_depth: Some(2048), ..drill(DrillKind::Drift, "decode_split") })
        .await;
    let incident = rig.verdict().await;
    assert_eq!((&incident.fault[..], &incident.kernel[..]), ("wrong-answer", "decode_split"));
    assert_eq!(kernels_off(&rig.standing(Standing::Healthy).await), ["decode_split"]);
}

#[tokio::test]
async fn a_node_whose_every_plan_drifts_answers_nothing_once_that_is_known() {
    let rig = Rig::start(&[DRILLED, WATCHFUL].concat()).await;
    rig.drill(drill(DrillKind::Drift, None)).await;
    rig.coordinator.model(|model| !health(model).incidents.is_empty()).await;
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 0);
    assert_eq!(rig.verdict().await.verdict(), Verdict::Node);
}

#[tokio::test]
async fn a_node_that_is_restarted_after_a_wrong_answer_serves_nothing_until_its_canaries_pass() {
    let rig = Rig::start(&[DRILLED, &["--ctx-size", "256"]].concat()).await;
    // The experiment cannot end, since its engine hangs.
    rig.drill(drill(DrillKind::Hang, None)).await;
    accuse(&rig, accusation::Fault::WrongAnswer(rig.request(5))).await;
    rig.coordinator.ready_after(1).await;
    let rig = rig.restart(&[DRILLED, &["--ctx-size", "256"]].concat()).await;
    let first = health(&rig.status);
    assert!(first.reason.contains("answered wrongly") || first.pace.is_some_and(|it| it.runs >= 5));
    rig.standing(Standing::Healthy).await;
}

#[tokio::test]
async fn a_new_plan_is_held_to_a_cpu_reference_that_is_computed_once() {
    let mut rig = Rig::start(&[WATCHFUL, &["--kernel", "decode_split=off"]].concat()).await;
    let mut computed = Vec::new();
    for _ in 0..2 {
        let watched = rig.baseline().await;
        assert!(
            watched.checks["reference"].starts_with("passed, with a KL of 0.00"),
            "{watched:?}"
        );
        let files = fs::read_dir(rig.data_dir().join("references")).unwrap();
        computed.extend(files.map(|file| file.unwrap().metadata().unwrap().modified().unwrap()));
        rig = rig.restart(&[WATCHFUL, &["--kernel", "matvec=off"]].concat()).await;
    }
    assert_eq!(computed, [computed[0]; 2]);
}

#[tokio::test]
async fn a_replay_takes_nothing_from_the_cache_and_gives_the_same_bits() {
    let mut rig = Rig::start(&[]).await;
    let first = rig.answer(rig.request(20)).await;
    assert_eq!(rig.answer(rig.request(20)).await.cached_tokens, Some(64));
    for _ in 0..2 {
        let replies = rig.care.replay(rig.request(20)).await.unwrap().into_inner();
        let replay = Answer::begin(replies).await.read_to(usize::MAX).await;
        assert!(replay.cached_tokens == Some(0) && replay.tokens == first.tokens);
    }
}

#[tokio::test]
async fn a_wrong_answer_that_only_an_audit_saw_is_reproduced_with_its_request() {
    let rig = Rig::start(&[DRILLED, &["--ctx-size", "256"]].concat()).await;
    let unseen = DrillRequest { past_depth: Some(200), ..drill(DrillKind::Drift, "rope_store") };
    rig.drill(unseen).await;
    let request = GenerateRequest { prompt: vec![3; 190], ..rig.request(30) };
    accuse(&rig, accusation::Fault::WrongAnswer(request)).await;
    assert_eq!(rig.verdict().await.kernel, "rope_store");
}

#[tokio::test]
async fn a_slow_kernel_shows_in_the_pace_and_is_named() {
    let rig = Rig::start(&[DRILLED, WATCHFUL, &["--ctx-size", "256"]].concat()).await;
    let sound = rig.baseline().await.pace.unwrap();
    rig.drill(DrillRequest { by: Some(50.0), ..drill(DrillKind::Slow, "decode_split") }).await;
    let is_slow = |micros| micros > 10 * sound.micros_per_token;
    let slow =
        rig.coordinator.model(|m| health(m).pace.is_some_and(|p| is_slow(p.micros_per_token)));
    assert_eq!(health(&slow.await).incidents, []);
    accuse(&rig, accusation::Fault::SlowerBy(50.0)).await;
    let incident = rig.verdict().await;
    assert_eq!((&incident.fault[..], &incident.kernel[..]), ("slow", "decode_split"));
    assert!(incident.speed_cost.unwrap() < 0.0);
}

#[tokio::test]
async fn drift_on_one_step_in_fifty_is_caught_and_named() {
    let rig = Rig::start(&[DRILLED, WATCHFUL, &["--ctx-size", "256"]].concat()).await;
    rig.drill(DrillRequest { rate: Some(0.02), ..drill(DrillKind::Drift, "decode_split") }).await;
    assert_eq!(rig.verdict().await.kernel, "decode_split");
}
