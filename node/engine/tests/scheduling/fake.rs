//! A back end whose cache holds hashes, and the same model with no engine at all.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lazaret_backend::{
    Backend, Device, Fault, Flags, Input, Limits, Output, PAGE_TOKENS, Plan, Role, Sampled,
    Sampling, Span, Step, TokenId, Usage, Want,
};
use lazaret_engine::Request;

pub const VOCAB: usize = 50;

/// Any row that follows this token has logits that are not finite.
pub const POISON: TokenId = TokenId(VOCAB as u32);

#[derive(Default)]
pub struct Log {
    pub steps: Vec<Step>,
    pub most_in_flight: usize,
    /// What a step costs, what that comes to so far, and when each step ended.
    pub cost: Option<fn(&Step) -> Duration>,
    pub clock: Duration,
    pub ends: Vec<Duration>,
}

pub struct Fake {
    limits: Limits,
    cache: Vec<u64>,
    slots: Vec<TokenId>,
    queue: VecDeque<Step>,
    /// Stands for the plan: it enters every cell of the cache.
    plan: u64,
    log: Arc<Mutex<Log>>,
}

/// For each token that a penalty or bias would alter: in the prompt, times generated, bias.
type Counts = BTreeMap<TokenId, (bool, u32, u32)>;

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn history(cells: &[u64]) -> u64 {
    cells.iter().fold(0, |sum: u64, cell| sum.rotate_left(7) ^ cell)
}

fn draw(cells: &[u64], sampling: &Sampling, counts: &Counts) -> TokenId {
    let bits = hash((history(cells), sampling.random_bits(cells.len()), counts));
    TokenId((bits % VOCAB as u64) as u32)
}

/// Stands for a score, or an embedding, that is taken after `cells`.
fn figure(cells: &[u64]) -> f32 {
    (history(cells) % 1_000_000) as f32
}

/// The figure after each token of a prompt.
pub fn figures(prompt: &[TokenId]) -> Vec<f32> {
    let cell = |(at, token): (usize, &TokenId)| hash((0_u64, Role::Prompt, at, token));
    let cells: Vec<u64> = prompt.iter().enumerate().map(cell).collect();
    (1..=cells.len()).map(|end| figure(&cells[..end])).collect()
}

/// What the engine must answer under the plan that `plan` calls to `set_flags` leave.
pub fn expected(request: &Request, plan: u64) -> Vec<TokenId> {
    let mut counts = Counts::new();
    let mut cells = Vec::new();
    for &token in &request.prompt {
        cells.push(hash((plan, Role::Prompt, cells.len(), token)));
        if request.sampling.repetition_penalty != 1.0 {
            counts.entry(token).or_default().0 = true;
        }
    }
    for &(token, bias) in &request.logit_bias {
        counts.entry(token).or_default().2 = bias.to_bits();
    }
    let mut answer: Vec<TokenId> = Vec::new();
    while answer.len() < request.max_tokens
        && !answer.last().is_some_and(|last| request.end_tokens.contains(last))
    {
        let given = request.generated.get(answer.len()).copied();
        let token = given.unwrap_or_else(|| draw(&cells, &request.sampling, &counts));
        answer.push(token);
        cells.push(hash((plan, Role::Generated, cells.len(), token)));
        if request.sampling.has_penalties() {
            counts.entry(token).or_default().1 += 1;
        }
    }
    answer.split_off(request.generated.len().min(answer.len()))
}

impl Fake {
    pub fn new(limits: Limits, log: Arc<Mutex<Log>>) -> Self {
        let cache = vec![0; limits.capacity.pages * PAGE_TOKENS];
        let slots = vec![TokenId(0); limits.slots];
        Self { limits, cache, slots, queue: VecDeque::new(), plan: 0, log }
    }

    fn run_span(&mut self, role: Role, span: &Span) -> Output {
        let cell =
            |at: usize| span.pages[at / PAGE_TOKENS].0 as usize * PAGE_TOKENS + at % PAGE_TOKENS;
        let slot = span.slot.0 as usize;
        let tokens = match &span.input {
            Input::Tokens(tokens) => tokens.clone(),
            Input::Drawn => vec![self.slots[slot]],
        };
        for (at, token) in (span.start..).zip(&tokens) {
            self.cache[cell(at)] = hash((self.plan, role, at, token));
        }
        let cells: Vec<u64> = (0..span.end()).map(|at| self.cache[cell(at)]).collect();
        let wanted = match &span.want {
            Want::Token(wanted) => wanted,
            Want::Scores { next, top } => {
                let score = |(end, &token)| {
                    let top = vec![(token, 0.0); *top as usize];
                    Sampled { token, logprob: figure(&cells[..end]), top }
                };
                let ends = span.end() + 1 - next.len()..;
                return Output::Scores(ends.zip(next).map(score).collect());
            }
            Want::Embedding => return Output::Embedding(vec![figure(&cells)]),
            Want::Nothing | Want::Logits => return Output::Nothing,
        };
        if tokens.contains(&POISON) {
            return Output::NotFinite;
        }
        let listed = wanted.adjustments.iter();
        let mut counts: Counts =
            listed.map(|a| (a.token, (a.in_prompt, a.times_generated, a.bias.to_bits()))).collect();
        if matches!(span.input, Input::Drawn) && wanted.sampling.has_penalties() {
            counts.entry(tokens[0]).or_default().1 += 1;
        }
        self.slots[slot] = draw(&cells, &wanted.sampling, &counts);
        if let Some(mask) = &wanted.mask {
            let allowed: Vec<_> = (0..=POISON.0).map(TokenId).filter(|&t| mask.allows(t)).collect();
            self.slots[slot] = allowed[self.slots[slot].0 as usize % allowed.len()];
        }
        Output::Token(Sampled { token: self.slots[slot], logprob: 0.0, top: Vec::new() })
    }
}

impl Backend for Fake {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        step.check(&self.limits, VOCAB + 1)?;
        assert!(self.queue.len() < self.limits.steps_in_flight);
        for (index, span) in step.spans.iter().enumerate() {
            let written = &span.pages[span.start / PAGE_TOKENS..];
            let shares = |other: &Span| other.pages.iter().any(|page| written.contains(page));
            for (_, neighbour) in step.spans.iter().enumerate().filter(|(at, _)| *at != index) {
                assert!(neighbour.slot != span.slot && !shares(neighbour));
            }
            for earlier in self.queue.iter().flat_map(|step| &step.spans) {
                let continues =
                    earlier.end() <= span.start && span.pages.starts_with(&earlier.pages);
                match earlier.slot == span.slot {
                    true => assert!(continues, "a slot was given away while in flight"),
                    false => assert!(!shares(earlier), "a page was given away while in flight"),
                }
            }
        }
        self.queue.push_back(step.clone());
        let mut log = self.log.lock().unwrap();
        log.steps.push(step.clone());
        log.most_in_flight = log.most_in_flight.max(self.queue.len());
        Ok(())
    }

    fn collect(&mut self, _: Duration) -> Result<Vec<Output>, Fault> {
        let step = self.queue.pop_front().unwrap();
        let log = self.log.clone();
        let Log { cost, clock, ends, .. } = &mut *log.lock().unwrap();
        *clock += cost.map_or(Duration::ZERO, |cost| cost(&step));
        ends.push(*clock);
        Ok(step.spans.iter().map(|span| self.run_span(step.role, span)).collect())
    }

    fn set_flags(&mut self, _: &Flags) -> Result<(), Fault> {
        assert!(self.queue.is_empty());
        self.plan += 1;
        Ok(())
    }

    fn device(&self) -> &Device {
        unreachable!("the engine knows nothing of devices")
    }

    fn plan(&self) -> &Plan {
        unreachable!("the engine knows nothing of kernels")
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        BTreeMap::new()
    }

    fn set_profiling(&mut self, _: bool) {}
}
