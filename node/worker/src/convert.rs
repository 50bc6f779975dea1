//! The engine's types to and from the protocol's.

use std::time::{Duration, Instant, SystemTime};

use lazaret_backend::{Device, Fault, Limits, LoadError, PAGE_TOKENS, Sampled, Sampling, TokenId};
use lazaret_engine::{
    Compiler, EngineFault, Event, Finish, Grammar, Load, Refusal, Request, Scheduler, Scoring,
    Tokenizer, Trials,
};
use lazaret_llama_server::{Cause, Failure};
use lazaret_model::Card;
use lazaret_proto::generate_reply::End;
use lazaret_proto::grammar::Source;
use lazaret_proto::{self as proto, FaultKind, RefusalKind};

use crate::answer::Update;
use crate::messages::{Contents, LoadFailure, Ready};

pub(crate) fn request(
    from: proto::GenerateRequest,
    end_tokens: &[u32],
) -> Result<Request, Refusal> {
    let tokens = |ids: &[u32]| ids.iter().copied().map(TokenId).collect();
    if from.embed {
        let plain = Request::new(tokens(&from.prompt), 0);
        return Ok(Request { embed: true, cache_salt: from.cache_salt, ..plain });
    }
    let grammar = from.grammar.map(grammar).transpose()?;
    let scoring = from.prompt_logprobs.map(|p| Scoring { start: p.start as usize, top: p.top });
    let sampling = from.sampling.ok_or(Refusal::Invalid("the request has no sampling".into()))?;
    Ok(Request {
        prompt: tokens(&from.prompt),
        generated: tokens(&from.generated),
        max_tokens: from.max_tokens as usize,
        end_tokens: tokens(if from.ignore_eos && grammar.is_none() { &[] } else { end_tokens }),
        sampling: Sampling {
            temperature: sampling.temperature,
            top_k: sampling.top_k,
            top_p: sampling.top_p,
            min_p: sampling.min_p,
            repetition_penalty: sampling.repetition_penalty,
            frequency_penalty: sampling.frequency_penalty,
            presence_penalty: sampling.presence_penalty,
            seed: sampling.seed,
            choice: sampling.choice,
            top_logprobs: sampling.top_logprobs,
        },
        logit_bias: from.logit_bias.into_iter().map(|(id, bias)| (TokenId(id), bias)).collect(),
        cache_salt: from.cache_salt,
        grammar,
        scoring,
        embed: false,
        ignores_logprobs: from.ignores_logprobs,
    })
}

fn grammar(from: proto::Grammar) -> Result<Grammar, Refusal> {
    match from.source {
        Some(Source::JsonSchema(text)) => Ok(Grammar::JsonSchema(text)),
        Some(Source::Lark(text)) => Ok(Grammar::Lark(text)),
        None => Err(Refusal::Invalid("the grammar is of a kind that this node lacks".into())),
    }
}

/// With trials in this very program. An engine that could not find that has not got this far.
pub(crate) fn compiler(tokenizer: Tokenizer) -> Compiler {
    let trials = lazaret_loader::Hashes::running_image().map(Trials::new);
    trials.into_iter().fold(tokenizer.into(), Compiler::with_trials)
}

pub(crate) fn tokenizer(card: &Card, vocab: usize) -> Tokenizer {
    let end_tokens = card.end_tokens.iter().copied().map(TokenId).collect();
    Tokenizer { json: card.tokenizer_json.clone(), end_tokens, vocab }
}

/// An engine tells that it has begun a prompt only at the end of a step, which `step_took`.
pub(crate) fn update(event: Event, step_took: Duration) -> Update {
    match event {
        Event::Compiled => Update::Compiled,
        Event::Started { cached_tokens } => {
            let now = Instant::now();
            let at = now.checked_sub(step_took).unwrap_or(now);
            Update::Started { cached_tokens: cached_tokens as u32, at }
        }
        Event::Scores(scores) => Update::Scores(scores.into_iter().map(token).collect()),
        Event::Embedding(embedding) => Update::Embedding(embedding),
        Event::Token(sampled) => Update::Token(token(sampled)),
        Event::Finished(how) => Update::End(finish(how)),
        Event::Refused(why) => Update::End(refusal(&why)),
    }
}

pub(crate) fn token(sampled: Sampled) -> proto::Token {
    let top = sampled.top.iter().map(|&(TokenId(id), logprob)| proto::Candidate { id, logprob });
    proto::Token { id: sampled.token.0, logprob: sampled.logprob, top: top.collect() }
}

pub(crate) fn finish(finish: Finish) -> End {
    End::Finish(match finish {
        Finish::EndToken => proto::Finish::EndToken.into(),
        Finish::Length => proto::Finish::Length.into(),
    })
}

pub(crate) fn refusal(refusal: &Refusal) -> End {
    let kind = match refusal {
        Refusal::QueueFull(_) => RefusalKind::Overloaded,
        Refusal::Unable(_) => RefusalKind::NotReady,
        Refusal::TooLong { .. } | Refusal::Invalid(_) | Refusal::Grammar(_) => RefusalKind::Invalid,
    };
    let grammar = matches!(refusal, Refusal::Grammar(_));
    End::Refusal(proto::Refusal { kind: kind.into(), detail: refusal.to_string(), grammar })
}

pub(crate) fn not_ready(why: &str) -> End {
    End::Refusal(proto::Refusal {
        kind: RefusalKind::NotReady.into(),
        detail: why.to_owned(),
        grammar: false,
    })
}

/// A fault that has just happened.
pub(crate) fn fault(kind: FaultKind, detail: impl ToString) -> proto::Fault {
    let unix_millis = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
    proto::Fault { kind: kind.into(), detail: detail.to_string(), unix_millis }
}

pub(crate) fn engine_fault(from: &EngineFault) -> proto::Fault {
    match from {
        EngineFault::Backend(cause) => fault(fault_kind(cause), from),
        EngineFault::NotFinite(_) => fault(FaultKind::Nan, from),
    }
}

pub(crate) fn load_failure(from: &LoadFailure) -> proto::Fault {
    let kind = match from {
        LoadFailure::Device(LoadError::Fault(cause)) => fault_kind(cause),
        LoadFailure::Device(LoadError::NoDevice(_)) => FaultKind::DeviceLost,
        LoadFailure::Device(LoadError::DoesNotFit { .. }) => FaultKind::OutOfMemory,
        LoadFailure::Device(LoadError::Unsupported(_)) | LoadFailure::Files(_) => FaultKind::Crash,
        LoadFailure::Lane(failure) => return lane_failure(failure),
    };
    fault(kind, from)
}

pub(crate) fn lane_failure(from: &Failure) -> proto::Fault {
    let kind = match from.cause {
        Cause::DeviceLost | Cause::NoDevice => FaultKind::DeviceLost,
        Cause::Nan => FaultKind::Nan,
        Cause::Hang => FaultKind::Hang,
        Cause::Crash | Cause::Killed | Cause::Unusable => FaultKind::Crash,
    };
    fault(kind, from)
}

fn fault_kind(fault: &Fault) -> FaultKind {
    match fault {
        Fault::DeviceLost(_) => FaultKind::DeviceLost,
        Fault::Hang(_) => FaultKind::Hang,
        Fault::OutOfMemory(_) => FaultKind::OutOfMemory,
        Fault::Kernel(_) => FaultKind::Kernel,
        Fault::BadStep(_) => FaultKind::Crash,
    }
}

pub(crate) fn card(contents: &Contents) -> proto::ModelCard {
    let card = contents.card.clone();
    proto::ModelCard {
        tokenizer_json: card.tokenizer_json,
        chat_template: card.chat_template,
        tool_chat_template: card.tool_chat_template,
        embedding_length: card.embedding_length as u32,
        appended_token: card.appended_token,
        embeddings_only: card.embeddings_only,
        bos_token: card.bos_token,
        eos_token: card.eos_token,
        add_bos: card.add_bos,
        end_tokens: card.end_tokens,
        vocabulary: contents.vocab as u32,
        sampling_defaults: Some(proto::SamplingDefaults {
            temperature: card.sampling.temperature,
            top_k: card.sampling.top_k,
            top_p: card.sampling.top_p,
            min_p: card.sampling.min_p,
            repetition_penalty: card.sampling.repetition_penalty,
        }),
    }
}

pub(crate) fn load(load: Load, limits: &Limits) -> proto::Load {
    let tokens = |pages: usize| (pages * PAGE_TOKENS) as u64;
    proto::Load {
        running: load.running as u32,
        waiting: load.waiting as u32,
        slots: Scheduler::streams(limits) as u32,
        kv_tokens_used: tokens(limits.capacity.pages.saturating_sub(load.available_pages)),
        kv_tokens: tokens(limits.capacity.pages),
    }
}

pub(crate) fn device(ready: &Ready) -> proto::Device {
    let Device { id, name, class, backend, .. } = ready.device.clone();
    let engine = if backend.keeps_bits() { "native" } else { lazaret_llama_server::ENGINE };
    proto::Device { id, name, class, engine: engine.into(), pci_address: ready.pci_address.clone() }
}

/// What is known of a llama-server's device before it loads, for the fleet's rules to match.
pub(crate) fn lane(options: &lazaret_llama_server::Options) -> proto::Device {
    let engine = lazaret_llama_server::ENGINE.into();
    proto::Device { id: options.device.id(), engine, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use lazaret_engine::RequestId;

    use super::*;

    #[test]
    fn each_fault_keeps_its_kind() {
        for (from, kind) in [
            (Fault::DeviceLost("reset".into()).into(), FaultKind::DeviceLost),
            (Fault::Hang(Duration::ZERO).into(), FaultKind::Hang),
            (Fault::OutOfMemory("scratch".into()).into(), FaultKind::OutOfMemory),
            (EngineFault::NotFinite(RequestId(1)), FaultKind::Nan),
        ] {
            assert_eq!(engine_fault(&from).kind(), kind);
        }
    }
}
