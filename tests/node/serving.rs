//! The gRPC service, with nothing going wrong.

use lazaret_proto::generate_reply::End;
use lazaret_proto::{Finish, GenerateRequest, ModelCardRequest, ModelState, RefusalKind};
use rustix::process::Signal;

use crate::model::{CONTEXT, END, TinyModel, VOCAB};
use crate::node::{Answer, Rig, signal};

pub fn refusal(answer: &Answer) -> RefusalKind {
    let Some(End::Refusal(refusal)) = &answer.end else { panic!("it was not refused") };
    refusal.kind()
}

#[tokio::test]
async fn a_node_reports_its_model_and_serves_its_card() {
    let mut rig = Rig::start(&["--kernel", "decode_split=off", "--kv-tokens", "256"]).await;
    assert_eq!((&rig.status.name[..], rig.status.context), ("tiny", 256));
    assert_eq!(rig.status.device.as_ref().unwrap().id, "cpu");
    assert!(!rig.status.kernels["decode_split"].on);

    let content_hash = rig.status.content_hash.clone();
    let card = rig.client.get_model_card(ModelCardRequest { content_hash }).await.unwrap();
    assert_eq!((card.get_ref().vocabulary, &card.get_ref().end_tokens[..]), (VOCAB, &[END][..]));
    let unknown = rig.client.get_model_card(ModelCardRequest::default()).await;
    assert_eq!(unknown.unwrap_err().code(), tonic::Code::NotFound);
}

#[tokio::test]
async fn a_repeated_request_gets_the_same_answer_from_the_cache_unless_its_salt_differs() {
    let rig = Rig::start(&[]).await;
    let first = rig.answer(rig.request(30)).await;
    assert_eq!((first.tokens.len(), first.tokens[0].top.len()), (30, 20));
    assert!(first.end == Some(End::Finish(Finish::Length.into())));
    assert_eq!(first.plan_hash, Some(rig.status.plan_hash.clone()));
    for (cache_salt, cached) in [(vec![], 64), (vec![1], 0)] {
        let again = rig.answer(GenerateRequest { cache_salt, ..rig.request(30) }).await;
        assert_eq!((again.cached_tokens, &again.tokens), (Some(cached), &first.tokens));
    }
}

#[tokio::test]
async fn an_end_token_ends_the_answer_unless_it_is_to_be_ignored() {
    let rig = Rig::start(&[]).await;
    for (ignore_eos, length, finish) in [(false, 1, Finish::EndToken), (true, 5, Finish::Length)] {
        let logit_bias = [(END, 100.0)].into();
        let answer = rig.answer(GenerateRequest { ignore_eos, logit_bias, ..rig.request(5) }).await;
        assert!(answer.tokens.iter().all(|token| token.id == END));
        assert!((answer.tokens.len(), answer.end) == (length, Some(End::Finish(finish.into()))));
    }
}

#[tokio::test]
async fn bad_requests_are_refused_and_extreme_ones_answered_with_no_fault() {
    let rig = Rig::start(&[]).await;
    let good = || rig.request(3);
    for (request, kind) in [
        (GenerateRequest { prompt: vec![], ..good() }, RefusalKind::Invalid),
        (GenerateRequest { prompt: vec![VOCAB], ..good() }, RefusalKind::Invalid),
        (GenerateRequest { prompt: vec![1; CONTEXT as usize], ..good() }, RefusalKind::Invalid),
        (GenerateRequest { sampling: None, ..good() }, RefusalKind::Invalid),
        (GenerateRequest { content_hash: "other".into(), ..good() }, RefusalKind::NotReady),
    ] {
        assert_eq!(refusal(&rig.answer(request).await), kind);
    }
    for (temperature, top_p, penalty) in [(1e-30, 1.0, 1.0), (1e-5, 0.0, 1e-6), (1e6, 1e-9, 1e6)] {
        let mut request = good();
        request.logit_bias.insert(1, f32::INFINITY);
        let sampling = request.sampling.as_mut().unwrap();
        (sampling.temperature, sampling.top_p, sampling.top_k) = (temperature, top_p, u32::MAX);
        sampling.repetition_penalty = penalty;
        assert_eq!(rig.answer(request).await.tokens.len(), 3);
    }
    assert_eq!(rig.coordinator.ready_after(0).await.engine_pid, rig.status.engine_pid);
}

#[tokio::test]
async fn dropping_a_call_frees_its_slot_and_pages() {
    let rig = Rig::start(&[]).await;
    let endless = rig.begin(rig.request(u32::MAX)).await;
    rig.coordinator.model(|model| model.load.unwrap().running == 1).await;
    drop(endless);
    let idle = rig.coordinator.model(|model| model.load.unwrap().running == 0).await;
    assert_eq!(idle.load.unwrap().kv_tokens_used, 0);
}

#[tokio::test]
async fn a_reader_that_has_stopped_holds_up_neither_the_engine_nor_other_answers() {
    let rig = Rig::start(&[]).await;
    // Far more than the stream's window of 256 KiB.
    let unread = rig.begin(rig.request(5000)).await;
    assert_eq!(rig.answer(rig.request(5000)).await.tokens.len(), 5000);
    assert_eq!(unread.read_to(usize::MAX).await.tokens.len(), 5000);
}

#[tokio::test]
async fn past_its_queue_a_node_says_that_it_is_overloaded() {
    let rig = Rig::start(&[]).await;
    signal(rig.status.engine_pid, Signal::STOP);
    let short = || GenerateRequest { prompt: vec![1], ..rig.request(1) };
    let queued = futures_util::future::join_all((0..1024).map(|_| rig.begin(short()))).await;
    assert_eq!(refusal(&rig.begin(short()).await), RefusalKind::Overloaded);
    signal(rig.status.engine_pid, Signal::CONT);
    for answer in queued {
        assert_eq!(answer.read_to(usize::MAX).await.tokens.len(), 1);
    }
}

#[tokio::test]
async fn each_of_several_models_has_its_own_name_engine_and_answers() {
    let other = TinyModel::new(2);
    let rig = Rig::start(&["--model", &other.arg(), "--alias", "one", "--alias", "two"]).await;
    let heard = rig.coordinator.until(|heard| heard.models[1].state() == ModelState::Ready).await;
    let [one, two] = &heard.models[..] else { panic!("not two models") };
    assert_eq!((&one.name[..], &two.name[..]), ("one", "two"));

    let first = rig.answer(rig.request(9)).await;
    signal(one.engine_pid, Signal::KILL);
    let content_hash = two.content_hash.clone();
    let second = rig.answer(GenerateRequest { content_hash, ..rig.request(9) }).await;
    assert!(second.tokens.len() == 9 && second.tokens != first.tokens);
}
