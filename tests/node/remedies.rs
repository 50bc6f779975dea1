//! Rules, and what a node remembers across restarts.

use std::fs;

use lazaret_proto::{
    DrillKind, KernelRule, ModelState, Orders, RetryRequest, RuleRank, Standing, Verdict,
};
use rustix::process::Signal;

use crate::coordinator::Mock;
use crate::health::{DRILLED, drill, health, kernels_off};
use crate::node::{Rig, lazaret, signal};

async fn blamed(args: &[&str]) -> Rig {
    let rig = Rig::start(&[DRILLED, args].concat()).await;
    rig.drill(drill(DrillKind::Nan, "decode_split")).await;
    rig.answer(rig.request(5)).await;
    assert_eq!(rig.verdict().await.kernel, "decode_split");
    rig
}

#[tokio::test]
async fn a_rule_changes_the_plan_under_a_running_answer_with_no_reload() {
    let rig = Rig::start(&[]).await;
    let running = rig.begin(rig.request(u32::MAX)).await.read_to(5).await;
    let (kernel, rank, reason) = ("decode_split".into(), RuleRank::Brake.into(), "braked".into());
    let rules = vec![KernelRule { kernel, rank, reason, ..Default::default() }];
    rig.coordinator.orders.send_replace(Orders { generation: 4, rules, ..Default::default() });

    let model = rig.coordinator.model(|model| health(model).generation == 4).await;
    assert_eq!(
        (kernels_off(&model), &model.kernels["decode_split"].reason[..]),
        (vec!["decode_split"], "braked")
    );
    assert!(model.plan_hash != rig.status.plan_hash && model.engine_pid == rig.status.engine_pid);
    let mut running = running;
    while running.plan_hash.as_ref() != Some(&model.plan_hash) {
        let more = running.tokens.len() + 5;
        running = running.read_to(more).await;
        assert!(running.end.is_none());
    }
}

#[tokio::test]
async fn a_remedy_and_a_name_outlast_a_kill_and_an_incident_is_kept_until_it_is_stored() {
    let rig = blamed(&[]).await;
    let (incident, name) = (rig.verdict().await, rig.coordinator.until(|_| true).await.hello.name);
    let rig = rig.restart(DRILLED).await;
    assert_eq!(rig.coordinator.until(|_| true).await.hello.name, name);
    assert_eq!(
        (kernels_off(&rig.status), rig.verdict().await),
        (vec!["decode_split"], incident.clone())
    );

    let stored = [(incident.id, incident.revision)].into();
    rig.coordinator.orders.send_replace(Orders { stored, ..Default::default() });
    rig.coordinator.model(|model| health(model).incidents.is_empty()).await;
    rig.drill(drill(DrillKind::Clear, None)).await;
    rig.coordinator.model(|model| kernels_off(model).is_empty()).await;
}

#[tokio::test]
async fn a_node_pinned_to_a_blamed_kernel_stays_out_and_says_why() {
    let rig = blamed(&["--kernel", "decode_split=on"]).await;
    assert!(rig.verdict().await.action.contains("--kernel"));
    let reason = health(&rig.standing(Standing::Out).await).reason;
    assert!(reason.starts_with("--kernel pins decode_split on (blamed in incident"), "{reason}");
}

#[tokio::test]
async fn suspects_come_back_after_one_unexplained_fault_and_stay_off_after_a_repeat() {
    let mut rig = Rig::start(&[DRILLED, &["--step-timeout", "1"]].concat()).await;
    for (count, off) in [(1, &[][..]), (2, &["decode_split"])] {
        signal(rig.standing(Standing::Healthy).await.engine_pid, Signal::STOP);
        rig.answer(rig.request(5)).await;
        rig.coordinator.model(|model| health(model).incidents.len() == count).await;
        let model = rig.standing(Standing::Healthy).await;
        assert_eq!(health(&model).incidents[count - 1].verdict(), Verdict::Unknown);
        assert_eq!(kernels_off(&model), off);
    }
    rig.care.retry(RetryRequest {}).await.unwrap();
    rig.coordinator.model(|model| kernels_off(model).is_empty()).await;
}

#[tokio::test]
async fn an_experiment_that_the_node_did_not_survive_is_on_record_and_is_not_run_again() {
    let rig = Rig::start(&[DRILLED, &["--step-timeout", "3"]].concat()).await;
    rig.drill(drill(DrillKind::Hang, "decode_split")).await;
    rig.whole_answer(rig.request(5)).await;
    let has_begun = |incident: &lazaret_proto::Incident| {
        incident.fault == "hang" && incident.timeline.iter().any(|m| m.what.starts_with("running"))
    };
    rig.coordinator.model(|model| health(model).incidents.iter().any(has_begun)).await;

    let rig = rig.restart(DRILLED).await;
    let incident = health(&rig.status).incidents.pop().unwrap();
    assert!(has_begun(&incident) && incident.remedy.starts_with("the node stopped before"));
    assert_eq!(kernels_off(&rig.standing(Standing::Healthy).await), ["decode_split"]);
}

#[tokio::test]
async fn a_node_that_last_had_a_gpu_waits_for_it_and_one_that_had_none_says_that_it_has_the_cpu() {
    let no_gpu =
        [("VK_DRIVER_FILES", "/dev/null".into()), ("VK_ICD_FILENAMES", "/dev/null".into())];
    let args = ["--device", "auto", "--name", "one"];
    let mut rig = Rig::start_with(crate::model::TinyModel::new(1), &args, &no_gpu).await;
    assert!(health(&rig.status).cpu_fallback.is_some());
    rig.process.kill().await.unwrap();

    fs::write(rig.data_dir().join("nodes/one/gpu"), "Radeon 8060S").unwrap();
    let coordinator = Mock::start().await;
    let own = ["--join", &coordinator.address, "--model", &rig.model.arg()];
    let mut node = lazaret("node", &[own, args].concat());
    rig.process = node.envs(no_gpu).stderr(std::process::Stdio::null()).spawn().unwrap();
    let waits = |m: &_| health(m).reason.starts_with("waiting for its GPU, Radeon 8060S");
    assert_eq!(coordinator.model(waits).await.state(), ModelState::Loading);

    let rig = rig.restart(&["--name", "one"]).await;
    assert!(
        health(&rig.status).cpu_fallback.is_none()
            && !rig.data_dir().join("nodes/one/gpu").exists()
    );
}

#[tokio::test]
async fn an_engine_that_does_not_start_after_a_fault_needs_a_reboot_and_is_tried_all_the_same() {
    let rig = Rig::start(DRILLED).await;
    let (here, away) = (rig.model.path(), rig.model.path().with_extension("away"));
    fs::rename(&here, &away).unwrap();
    signal(rig.status.engine_pid, Signal::ABORT);
    let incident = rig.verdict().await;
    assert_eq!((incident.verdict(), &incident.action[..]), (Verdict::Node, "reboot the machine"));
    fs::rename(&away, &here).unwrap();
    assert_eq!(rig.standing(Standing::Healthy).await.plan_hash, rig.status.plan_hash);
}

#[tokio::test]
async fn a_damaged_journal_is_set_aside_and_the_node_serves() {
    let rig = Rig::start(&["--name", "one"]).await;
    let journal = rig.data_dir().join("nodes/one/tiny.journal");
    fs::write(&journal, [0xff; 9]).unwrap();
    let rig = rig.restart(&["--name", "one"]).await;
    assert!(journal.with_added_extension("damaged").exists());
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}
