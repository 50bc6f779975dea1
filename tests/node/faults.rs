//! Engines that die, freeze or compute nonsense, and nodes that are told to stop.

use std::fs;
use std::time::Duration;

use lazaret_proto::generate_reply::End;
use lazaret_proto::{Fault, FaultKind, GenerateRequest, ModelState, RefusalKind};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::coordinator::PATIENCE;
use crate::model::POISON;
use crate::node::{Answer, Rig, signal};
use crate::serving::refusal;

pub fn fault(answer: &Answer) -> &Fault {
    let Some(End::Fault(fault)) = &answer.end else { panic!("it did not end with a fault") };
    fault
}

async fn until_dead(pid: Option<u32>) {
    let stat = format!("/proc/{}/stat", pid.unwrap());
    let poll = async {
        while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap();
}

#[tokio::test]
async fn an_answer_cut_off_by_a_crash_resumes_on_the_new_engine_with_the_same_bits() {
    let rig = Rig::start(&[]).await;
    let running = rig.begin(rig.request(u32::MAX)).await.read_to(10).await;
    signal(rig.status.engine_pid, Signal::KILL);
    let cut_off = running.read_to(usize::MAX).await;
    assert_eq!(fault(&cut_off).kind(), FaultKind::Crash);
    assert!(fault(&cut_off).detail.contains("SIGKILL"), "{:?}", fault(&cut_off));

    let status = rig.coordinator.ready_after(1).await;
    assert_eq!((&status.faults[0], &status.plan_hash), (fault(&cut_off), &rig.status.plan_hash));
    assert_ne!(status.engine_pid, rig.status.engine_pid);
    assert_eq!(status.health.unwrap().incidents, []);
    let request = rig.request(cut_off.tokens.len() as u32 + 20);
    let generated = cut_off.tokens.iter().map(|token| token.id).collect();
    let rest = rig.answer(GenerateRequest { generated, ..request.clone() }).await;
    assert!([cut_off.tokens, rest.tokens].concat() == rig.answer(request).await.tokens);
}

#[tokio::test]
async fn a_frozen_engine_is_a_hang_and_is_replaced() {
    let rig = Rig::start(&["--step-timeout", "2"]).await;
    signal(rig.status.engine_pid, Signal::STOP);
    assert_eq!(fault(&rig.answer(rig.request(5)).await).kind(), FaultKind::Hang);
    rig.coordinator.ready_after(1).await;
    until_dead(rig.status.engine_pid).await;
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}

#[tokio::test]
async fn nan_logits_end_every_running_answer_with_that_fault() {
    let rig = Rig::start(&[]).await;
    let bystander = rig.begin(rig.request(u32::MAX)).await;
    let poisoned = rig.answer(GenerateRequest { prompt: vec![POISON], ..rig.request(5) }).await;
    assert_eq!((fault(&poisoned).kind(), poisoned.tokens.len()), (FaultKind::Nan, 0));
    assert_eq!(fault(&bystander.read_to(usize::MAX).await).kind(), FaultKind::Nan);
    rig.coordinator.ready_after(1).await;
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}

#[tokio::test]
async fn an_engine_that_cannot_restart_is_tried_until_it_can() {
    let rig = Rig::start(&[]).await;
    let (here, away) = (rig.model.path(), rig.model.path().with_extension("away"));
    fs::rename(&here, &away).unwrap();
    signal(rig.status.engine_pid, Signal::KILL);
    let status = rig.coordinator.model(|model| model.faults.len() >= 3).await;
    assert_eq!(status.state(), ModelState::Restarting);
    assert_eq!(refusal(&rig.answer(rig.request(5)).await), RefusalKind::NotReady);

    fs::rename(&away, &here).unwrap();
    rig.coordinator.model(|model| model.state() == ModelState::Ready).await;
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}

#[tokio::test]
async fn an_engine_dumps_no_core_and_dies_with_its_node() {
    let rig = Rig::start(&[]).await;
    let limits = fs::read_to_string(format!("/proc/{}/limits", rig.status.engine_pid())).unwrap();
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(core.split_whitespace().collect::<Vec<_>>(), ["0", "0", "bytes"]);

    let _running = rig.begin(rig.request(u32::MAX)).await.read_to(1).await;
    signal(rig.process.id(), Signal::KILL);
    until_dead(rig.status.engine_pid).await;
}

#[tokio::test]
async fn on_sigterm_a_node_leaves_the_fleet_and_finishes_what_is_running() {
    let mut rig = Rig::start(&[]).await;
    signal(rig.status.engine_pid, Signal::STOP);
    let running = rig.begin(rig.request(20)).await;
    signal(rig.process.id(), Signal::TERM);
    rig.coordinator.until(|heard| !heard.linked).await;
    assert_eq!(refusal(&rig.begin(rig.request(5)).await), RefusalKind::NotReady);

    signal(rig.status.engine_pid, Signal::CONT);
    assert_eq!(running.read_to(usize::MAX).await.tokens.len(), 20);
    assert!(rig.exit().await.success());
    until_dead(rig.status.engine_pid).await;
}
