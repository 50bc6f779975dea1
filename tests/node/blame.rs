//! From a drill to a verdict, through real experiments on a real engine.

use futures_util::future::join_all;
use lazaret_proto::generate_reply::End;
use lazaret_proto::{
    DrillKind, DrillRequest, FaultKind, GenerateRequest, RefusalKind, Standing, Verdict,
};
use tonic::Code;

use crate::faults::fault;
use crate::health::{DRILLED, drill, health, kernels_off};
use crate::model::POISON;
use crate::node::{Answer, Rig};
use crate::serving::refusal;

async fn assert_blamed(rig: &Rig, fault: &str, kernel: &str) {
    let incident = rig.verdict().await;
    let found = (&incident.fault[..], incident.verdict(), &incident.kernel[..]);
    assert_eq!(found, (fault, Verdict::Kernel, kernel), "{incident:#?}");
    let model = rig.standing(Standing::Healthy).await;
    assert_eq!(
        model.kernels[kernel].reason,
        format!("blamed in incident {} (a drill)", incident.id)
    );
    assert_eq!(health(&model).incidents.len(), 1);
}

#[tokio::test]
async fn a_lone_node_that_is_never_idle_names_a_kernel_that_fails_one_step_in_a_hundred() {
    let rig = Rig::start(DRILLED).await;
    let rare = DrillRequest { rate: Some(0.01), ..drill(DrillKind::DeviceLost, "decode_split") };
    rig.drill(rare).await;
    let client = async || -> () {
        loop {
            assert_eq!(rig.whole_answer(rig.request(60)).await.len(), 60);
        }
    };
    tokio::select! {
        _ = join_all([client(), client(), client()]) => {}
        () = assert_blamed(&rig, "device-lost", "decode_split") => {}
    }
    assert_eq!(kernels_off(&rig.standing(Standing::Healthy).await), ["decode_split"]);
}

#[tokio::test]
async fn hangs_crashes_and_nans_are_each_traced_to_their_kernel_and_other_suspects_come_back() {
    for (kind, name, kernel) in [
        (DrillKind::Hang, "hang", "decode_split"),
        (DrillKind::Crash, "crash", "matvec_swiglu"),
        (DrillKind::Nan, "nan", "flash_attention"),
    ] {
        let rig = Rig::start(&[DRILLED, &["--step-timeout", "1"]].concat()).await;
        rig.drill(drill(kind, kernel)).await;
        assert_eq!(rig.whole_answer(rig.request(20)).await.len(), 20);
        assert_blamed(&rig, name, kernel).await;
        assert_eq!(kernels_off(&rig.standing(Standing::Healthy).await), [kernel]);
    }
}

#[tokio::test]
async fn a_drill_on_a_kernel_fires_in_those_that_build_on_it_and_the_base_is_blamed() {
    let rig = Rig::start(DRILLED).await;
    rig.drill(drill(DrillKind::DeviceLost, "matvec")).await;
    assert_eq!(fault(&rig.answer(rig.request(5)).await).kind(), FaultKind::DeviceLost);
    assert_blamed(&rig, "device-lost", "matvec").await;
}

#[tokio::test]
async fn a_fault_that_needs_depth_and_company_is_reproduced_with_the_batch_that_had_both() {
    let rig = Rig::start(DRILLED).await;
    let narrow = DrillRequest {
        past_depth: Some(2500),
        min_batch: Some(2),
        ..drill(DrillKind::Nan, "decode_split")
    };
    rig.drill(narrow).await;
    let deep = |tokens| GenerateRequest { prompt: vec![3; 2600], ..rig.request(tokens) };
    assert_eq!(rig.answer(deep(5)).await.tokens.len(), 5);
    let pair = join_all([rig.answer(rig.request(300)), rig.answer(rig.request(300))]).await;
    assert!(pair.iter().all(|answer| answer.tokens.len() == 300));

    let _deep = rig.begin(deep(u32::MAX)).await.read_to(1).await;
    assert_eq!(fault(&rig.answer(rig.request(50)).await).kind(), FaultKind::Nan);
    assert_blamed(&rig, "nan", "decode_split").await;
}

#[tokio::test]
async fn a_fault_in_no_kernel_keeps_the_node_out_with_no_flag_changed_until_it_is_cleared() {
    let rig = Rig::start(DRILLED).await;
    rig.drill(drill(DrillKind::DeviceLost, None)).await;
    rig.answer(rig.request(5)).await;
    assert_eq!(rig.verdict().await.verdict(), Verdict::Node);
    let retried = rig.coordinator.model(|model| model.faults.len() >= 3).await;
    assert_eq!((health(&retried).standing(), health(&retried).incidents.len()), (Standing::Out, 1));
    assert_eq!(kernels_off(&retried), [""; 0]);
    assert_eq!(refusal(&rig.answer(rig.request(5)).await), RefusalKind::NotReady);

    rig.drill(drill(DrillKind::Clear, None)).await;
    assert_eq!(rig.standing(Standing::Healthy).await.plan_hash, rig.status.plan_hash);
    assert_eq!(rig.whole_answer(rig.request(5)).await.len(), 5);
}

#[tokio::test]
async fn a_request_is_named_among_its_batch_mates_and_none_of_its_tokens_is_kept() {
    let rig = Rig::start(DRILLED).await;
    let named = |id: &str, request| GenerateRequest { request_id: id.into(), ..request };
    let _before = rig.begin(named("before", rig.request(u32::MAX))).await.read_to(1).await;
    let secret = [17, 23, 5, 29, 11, 2, POISON];
    rig.answer(named("poison", GenerateRequest { prompt: secret.into(), ..rig.request(5) })).await;

    let incident = rig.verdict().await;
    assert_eq!((incident.verdict(), &incident.request_id[..]), (Verdict::Request, "poison"));
    assert_eq!(incident.requests_running, ["before", "poison"]);
    assert_eq!(incident.requests_since_check, ["before", "poison"]);
    assert!(incident.evidence["batch_lengths"].ends_with(" 7+0") && !incident.drill);
    assert_eq!(kernels_off(&rig.standing(Standing::Healthy).await), [""; 0]);

    let node = std::fs::read_dir(rig.data_dir().join("nodes")).unwrap().next().unwrap().unwrap();
    let journal = std::fs::read(node.path().join("tiny.journal")).unwrap();
    let holds = |bytes: &[u8]| journal.windows(bytes.len()).any(|window| window == bytes);
    assert!(holds(incident.id.as_bytes()));
    assert!(!holds(&secret.map(|token| token as u8)) && !holds(b"17, 23") && !holds(b"17 23"));
}

#[tokio::test]
async fn a_drill_on_a_token_fires_when_that_is_read_whether_it_was_sent_or_drawn() {
    for drawn in [false, true] {
        let rig = Rig::start(DRILLED).await;
        rig.drill(DrillRequest { on_token: Some(60), ..drill(DrillKind::Crash, None) }).await;
        let mut request = rig.request(5);
        request.logit_bias.insert(60, -1000.0);
        assert_eq!(rig.answer(request.clone()).await.tokens.len(), 5);
        match drawn {
            true => drop(request.logit_bias.insert(60, 1000.0)),
            false => request.prompt.push(60),
        }
        assert!(fault(&rig.answer(request).await).detail.contains("SIGABRT"));
        assert_eq!(rig.verdict().await.verdict(), Verdict::Request);
    }
}

#[tokio::test]
async fn a_request_run_alone_takes_no_other_down_and_those_that_made_way_keep_their_bits() {
    let rig = Rig::start(DRILLED).await;
    let alone = async |request| {
        let replies = rig.care.clone().generate_alone(request).await.unwrap().into_inner();
        Answer::begin(replies).await.read_to(usize::MAX).await
    };
    let running = rig.begin(rig.request(1500)).await.read_to(5).await;
    assert_eq!(alone(rig.request(7)).await.tokens.len(), 7);
    let tokens = running.read_to(usize::MAX).await.tokens;
    assert!(tokens == rig.answer(rig.request(1500)).await.tokens);

    let bystander = rig.begin(rig.request(u32::MAX)).await.read_to(5).await;
    let poisoned = alone(GenerateRequest { prompt: vec![POISON], ..rig.request(5) }).await;
    assert_eq!(fault(&poisoned).kind(), FaultKind::Nan);
    assert!(matches!(bystander.read_to(usize::MAX).await.end, Some(End::Refusal(_))));
    assert_eq!(rig.verdict().await.requests_running.len(), 1);
}

#[tokio::test]
async fn a_drill_that_is_not_allowed_or_makes_no_sense_is_refused_with_the_reason() {
    let crash = || drill(DrillKind::Crash, None);
    let refused = Rig::start(&[]).await.care.drill(crash()).await.unwrap_err();
    assert_eq!(refused.code(), Code::PermissionDenied);
    assert!(refused.message().contains("--allow-drills"));

    let mut rig = Rig::start(DRILLED).await;
    for (bad, reason) in [
        (drill(DrillKind::Crash, "decode_spilt"), "did you mean decode_split"),
        (drill(DrillKind::Crash, "gemm"), "device has no kernel gemm"),
        (DrillRequest { rate: Some(f64::NAN), ..crash() }, "--rate is NaN"),
        (DrillRequest { by: Some(2.0), ..crash() }, "only drift and slow"),
        (DrillRequest { by: Some(0.5), ..drill(DrillKind::Slow, None) }, "above 1"),
        (DrillRequest { model: Some("other".into()), ..crash() }, "no model \"other\""),
        (DrillRequest { kind: 99, ..crash() }, "does not know"),
    ] {
        let refused = rig.care.drill(bad).await.unwrap_err();
        assert!(refused.message().contains(reason), "{refused}");
    }
    assert_eq!(rig.answer(rig.request(5)).await.tokens.len(), 5);
}
