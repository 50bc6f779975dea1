//! An engine on the fake back end, and all that it has said.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use lazaret_backend::{Capacity, Limits, Role, Sampled, TokenId};
use lazaret_engine::{Engine, Event, Finish, Refusal, Request, RequestId, Settings};

use crate::fake::{Fake, Log, VOCAB};

pub const LIMITS: Limits = Limits {
    capacity: Capacity { context: 2048, pages: 64 },
    prompt_rows: 128,
    generated_rows: 16,
    outputs: 16,
    slots: 16,
    steps_in_flight: 2,
};

#[derive(Debug, Default)]
pub struct Answer {
    pub cached_tokens: Option<usize>,
    pub tokens: Vec<TokenId>,
    pub finish: Option<Finish>,
    pub compiled: bool,
    pub scores: Vec<Sampled>,
    pub embedding: Option<Vec<f32>>,
    pub refusal: Option<Refusal>,
}

pub struct Rig {
    pub engine: Engine,
    pub log: Arc<Mutex<Log>>,
    pub answers: BTreeMap<RequestId, Answer>,
}

/// Requests with the same `topic` have prompts that begin alike.
pub fn request(topic: u32, prompt: u32, max_tokens: usize) -> Request {
    let token = |at| TokenId((topic + at * (topic / VOCAB as u32 + 1)) % VOCAB as u32);
    Request::new((0..prompt).map(token).collect(), max_tokens)
}

impl Rig {
    pub fn new(limits: Limits) -> Self {
        Self::with(limits, Settings { queue: 100, ..Settings::default() })
    }

    pub fn with(limits: Limits, settings: Settings) -> Self {
        let log = Arc::<Mutex<Log>>::default();
        let fake = Box::new(Fake::new(limits, log.clone()));
        let timed = log.clone();
        let engine = Engine::new(fake, VOCAB + 1, settings)
            .with_tokenizer(crate::grammars::tokenizer())
            .with_clock(move || timed.lock().unwrap().clock);
        Self { engine, log, answers: BTreeMap::new() }
    }

    pub fn add(&mut self, request: &Request) -> RequestId {
        let id = RequestId(self.answers.len() as u64);
        self.engine.add(id, request.clone()).unwrap();
        self.answers.insert(id, Answer::default());
        id
    }

    pub fn advance(&mut self, steps: usize) {
        let _ = (0..steps).all(|_| self.engine.advance().unwrap());
        for (id, event) in self.engine.take_events() {
            let answer = self.answers.get_mut(&id).unwrap();
            assert_eq!((answer.finish, &answer.refusal), (None, &None), "an event after the last");
            match event {
                Event::Started { cached_tokens } => {
                    assert_eq!(answer.cached_tokens.replace(cached_tokens), None);
                }
                Event::Compiled => answer.compiled = true,
                Event::Scores(scores) => {
                    assert_eq!(answer.tokens, [], "a score after a token");
                    answer.scores.extend(scores);
                }
                Event::Embedding(vector) => assert_eq!(answer.embedding.replace(vector), None),
                Event::Refused(refusal) => answer.refusal = Some(refusal),
                Event::Token(sampled) => answer.tokens.push(sampled.token),
                Event::Finished(finish) => answer.finish = Some(finish),
            }
        }
    }

    pub fn finish(&mut self) {
        self.advance(usize::MAX);
    }

    pub fn answer(&mut self, request: &Request) -> &Answer {
        let id = self.add(request);
        self.finish();
        &self.answers[&id]
    }

    /// The role and rows of each step since the last call.
    pub fn take_steps(&self) -> Vec<(Role, usize)> {
        self.log.lock().unwrap().steps.drain(..).map(|step| (step.role, step.rows())).collect()
    }
}
