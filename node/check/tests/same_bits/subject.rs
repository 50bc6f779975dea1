//! A model on a device, what each request gives there alone, and engines to compare with that.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_backend::{Backend, Flags, KvRequest, Limits, Role, Sampled, Span, Step};
use lazaret_engine::{Engine, Event, Request, RequestId, Settings};
use lazaret_graph::Graph;
use lazaret_model::synthetic::{self, Mix, Shape};

use crate::requests::{self, COUNT};
use crate::watched::{Shared, Watched};

pub const KV: KvRequest = KvRequest { context: Some(768), tokens: Some(96 * 64) };

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    Full,
    /// A shorter long prompt, and only some sizes of batch and chunk.
    Light,
}

pub struct Subject {
    name: String,
    pub graph: Arc<Graph>,
    pub flags: Flags,
    pub effort: Effort,
    pub requests: Vec<Request>,
    pub alone: Vec<Vec<Sampled>>,
    backend: Shared,
    turn: Mutex<()>,
}

/// One engine, with an empty prefix cache.
pub struct Run<'a> {
    subject: &'a Subject,
    pub engine: Engine,
    steps: Arc<Mutex<Vec<Step>>>,
    /// By id: which request it is, how many of its tokens it came with, and those drawn since.
    answers: Vec<(usize, usize, Vec<Sampled>)>,
    pub cached_tokens: Vec<usize>,
    _turn: MutexGuard<'a, ()>,
}

impl Subject {
    pub fn new(
        shape: Shape,
        mix: Mix,
        flags: Flags,
        effort: Effort,
        open: impl Fn(Arc<Graph>, Flags) -> Box<dyn Backend>,
    ) -> Self {
        let graph = Arc::new(synthetic::graph(&shape, mix, 7));
        let long_prompt = if effort == Effort::Full { 570 } else { 122 };
        let mut subject = Self {
            name: format!("{} in {mix:?}", shape.architecture),
            requests: (0..COUNT).map(|i| requests::request(i, long_prompt, graph.vocab)).collect(),
            alone: Vec::new(),
            backend: Arc::new(Mutex::new(open(graph.clone(), flags.clone()))),
            turn: Mutex::new(()),
            graph,
            flags,
            effort,
        };
        subject.alone = subject.requests.iter().map(|request| subject.answer(request)).collect();
        subject
    }

    pub fn answer(&self, request: &Request) -> Vec<Sampled> {
        let mut run = self.run(|_| ());
        run.add_request(0, request.clone());
        run.finish();
        assert_eq!(run.answers[0].2.len(), request.max_tokens);
        run.answers.remove(0).2
    }

    pub fn run(&self, narrow: impl FnOnce(&mut Limits)) -> Run<'_> {
        self.start(self.backend.clone(), narrow)
    }

    pub fn run_on(&self, backend: Box<dyn Backend>) -> Run<'_> {
        self.start(Arc::new(Mutex::new(backend)), |_| ())
    }

    fn start(&self, inner: Shared, narrow: impl FnOnce(&mut Limits)) -> Run<'_> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut limits = inner.lock().unwrap().limits();
        narrow(&mut limits);
        let steps = Arc::<Mutex<Vec<Step>>>::default();
        let watched = Box::new(Watched { inner, limits, steps: steps.clone() });
        let engine = Engine::new(watched, self.graph.vocab, Settings::default());
        Run { subject: self, engine, steps, answers: Vec::new(), cached_tokens: Vec::new(), _turn }
    }
}

/// Every bit of an answer. Comparing floats would take -0 for 0.
pub fn bits(answer: &[Sampled]) -> Vec<Vec<(u32, u32)>> {
    let token = |sampled: &Sampled| {
        let all = [(sampled.token, sampled.logprob)].into_iter().chain(sampled.top.iter().copied());
        all.map(|(token, logprob)| (token.0, logprob.to_bits())).collect()
    };
    answer.iter().map(token).collect()
}

impl Run<'_> {
    pub fn add(&mut self, indices: impl IntoIterator<Item = usize>) -> Vec<RequestId> {
        indices.into_iter().map(|index| self.resume(index, 0)).collect()
    }

    /// Adds a request as if its first `given` tokens had been drawn elsewhere.
    pub fn resume(&mut self, index: usize, given: usize) -> RequestId {
        let generated = self.subject.alone[index][..given].iter().map(|s| s.token).collect();
        self.add_request(index, Request { generated, ..self.subject.requests[index].clone() })
    }

    fn add_request(&mut self, index: usize, request: Request) -> RequestId {
        let id = RequestId(self.answers.len() as u64);
        self.answers.push((index, request.generated.len(), Vec::new()));
        self.engine.add(id, request).unwrap();
        id
    }

    pub fn finish(&mut self) {
        self.engine.run_until_idle().unwrap();
        for (id, event) in self.engine.take_events() {
            match event {
                Event::Started { cached_tokens } => self.cached_tokens.push(cached_tokens),
                Event::Token(sampled) => self.answers[id.0 as usize].2.push(sampled),
                _ => {}
            }
        }
    }

    pub fn finish_and_compare(&mut self, condition: &str) {
        self.finish();
        let Subject { name, alone, .. } = self.subject;
        for (index, given, answer) in &self.answers {
            let expected = bits(&alone[*index][*given..]);
            assert_eq!(answer.len(), expected.len(), "{name}: request {index} {condition}");
            for (at, (got, expected)) in (*given..).zip(bits(answer).iter().zip(&expected)) {
                assert_eq!(got, expected, "{name}: token {at} of request {index} {condition}");
            }
        }
    }

    /// The spans of each step in this role, since the last call.
    pub fn take_steps(&self, role: Role) -> Vec<Vec<Span>> {
        let mut steps = self.steps.lock().unwrap();
        steps.drain(..).filter(|step| step.role == role).map(|step| step.spans).collect()
    }
}
