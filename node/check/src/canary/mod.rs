//! Canaries: fixed requests whose answers show whether a plan still computes what it did.
//!
//! They are ordinary requests, so they run beside clients' and through the same code. Biases and a
//! penalty force their tokens, which leaves the log-probabilities, taken from the raw logits, as
//! the measurement: every plan on every device is asked about the same text.

mod divergence;
mod reference;

pub use divergence::Closeness;
use lazaret_backend::{MAX_TOP_LOGPROBS, PAGE_TOKENS, Sampled, Sampling, TokenId};
use lazaret_engine::{Request, Scoring};
pub use reference::{Comparison, Referee, Route};

/// Each canary's answer straddles one of these: a page of the cache, a split of the CPU's
/// attention, a chunk of a prompt, and the depths at which a GPU's splits fill their lanes or
/// take a second page.
const BOUNDARIES: [usize; 4] = [64, 256, 512, 2048];
const DEEP_BOUNDARIES: [usize; 2] = [4096, 8192];

const ANSWER_TOKENS: usize = 128;

/// How much of an answer comes before its boundary.
const LEAD: usize = ANSWER_TOKENS / 4;

/// A mean KL divergence over fewer tokens says too little.
const ENOUGH_TOKENS: usize = 512;

const PACER_TOKENS: usize = 24;

/// The gap between the biases of forced tokens, which is more than between any two logits.
const BIAS_GAP: f32 = 1000.0;

/// The answers to some requests, in their order.
pub type Answers = Vec<Vec<Sampled>>;

/// The same for every node with the same vocabulary and room.
#[derive(Clone, Debug)]
pub struct Canaries(Vec<Request>);

impl Canaries {
    /// `deep` adds those that only a real GPU runs cheaply.
    pub fn new(vocab: usize, context: usize, deep: bool) -> Self {
        // Special tokens lie at the ends of a vocabulary, and some were never trained.
        let alphabet: Vec<_> = (0..(vocab / 4).clamp(1, ANSWER_TOKENS))
            .map(|index| TokenId((vocab / 2 + index) as u32))
            .collect();
        let deep = DEEP_BOUNDARIES.iter().filter(|_| deep);
        let prompts = BOUNDARIES.iter().chain(deep).map(|boundary| boundary - LEAD);
        let fitting = prompts.filter(|prompt| prompt + ANSWER_TOKENS <= context);
        let mut all: Vec<_> = fitting.map(|n| forced(&alphabet, n, ANSWER_TOKENS)).collect();
        if all.is_empty() {
            all.push(forced(&alphabet, context.div_ceil(2), context / 2));
        }
        Self(all)
    }

    /// In a context too short for the usual canaries, makes up their tokens with shallow ones.
    pub fn with_enough_tokens(mut self) -> Self {
        while self.0.len() * ANSWER_TOKENS < ENOUGH_TOKENS {
            let prompt = (self.0[0].prompt.len() / 2).max(1);
            self.0.insert(0, self.like(prompt, self.0[0].max_tokens));
        }
        self
    }

    /// Shallowest first. Each prompt begins with the one before, so under one salt they all cost
    /// what the deepest does.
    pub fn requests(&self) -> &[Request] {
        &self.0
    }

    /// Requests that bring the prompts into the cache a page at a time, for a device on which a
    /// whole chunk would keep a client waiting.
    pub fn prefixes(&self) -> impl Iterator<Item = Request> {
        let text = self.0.last().map_or(&[][..], |deepest| &deepest.prompt);
        let ends = (PAGE_TOKENS..=text.len()).step_by(PAGE_TOKENS);
        ends.map(|end| Request::new(text[..end].to_vec(), 1))
    }

    /// Those that every device runs.
    pub fn common(&self) -> Self {
        self.up_to(BOUNDARIES[3])
    }

    /// The first few, then more and more of them, each time at about four times the cost.
    pub fn stages(&self) -> Vec<Self> {
        let ends = [BOUNDARIES[0], BOUNDARIES[2], BOUNDARIES[3], usize::MAX];
        let mut stages: Vec<_> = ends.map(|end| self.up_to(end)).into();
        stages.dedup_by_key(|stage| stage.0.len());
        stages
    }

    /// At least one.
    fn up_to(&self, boundary: usize) -> Self {
        Self(self.0[..self.0.partition_point(|r| r.prompt.len() < boundary).max(1)].to_vec())
    }

    /// Those that the answers cross.
    pub fn boundaries(&self) -> impl Iterator<Item = usize> {
        let is_crossed = |at: &usize| self.0.iter().any(|r| r.prompt.len() + LEAD == *at);
        BOUNDARIES.into_iter().chain(DEEP_BOUNDARIES).filter(is_crossed)
    }

    /// The same questions, with each forced answer as the end of its prompt, to be scored.
    pub fn as_prompts(&self) -> Vec<Request> {
        let as_prompt = |canary: &Request| {
            let answer = self.alphabet().into_iter().cycle().take(canary.max_tokens);
            let scoring = Scoring { start: canary.prompt.len(), top: MAX_TOP_LOGPROBS as u32 };
            let prompt = canary.prompt.iter().copied().chain(answer).collect();
            Request { scoring: Some(scoring), ..Request::new(prompt, 0) }
        };
        self.0.iter().map(as_prompt).collect()
    }

    /// Whether `answers` are as many and as long as these canaries'.
    pub fn fit(&self, answers: &Answers) -> bool {
        answers.iter().map(Vec::len).eq(self.0.iter().map(|canary| canary.max_tokens))
    }

    /// A request of other lengths, whose prompt is the canaries' text.
    pub fn like(&self, prompt: usize, answer: usize) -> Request {
        forced(&self.alphabet(), prompt, answer)
    }

    /// A prompt of the canaries' text up to `depth`, and then `rows` tokens that no cache has.
    pub fn with_new_ending(&self, depth: usize, rows: usize, seed: u64) -> Request {
        let (alphabet, dice) = (self.alphabet(), Sampling { seed, ..Sampling::GREEDY });
        let mut prompt = self.like(depth, 1).prompt;
        prompt.extend((0..rows).map(|at| alphabet[dice.random_bits(at) as usize % alphabet.len()]));
        Request::new(prompt, 1)
    }

    fn alphabet(&self) -> Vec<TokenId> {
        self.0[0].logit_bias.iter().map(|&(token, _)| token).collect()
    }

    /// A short answer to time, just past the last boundary that every device's canaries cross.
    pub fn pacer(&self) -> Request {
        let prompt = self.depth().saturating_sub(PACER_TOKENS).clamp(1, BOUNDARIES[3] + 1);
        self.like(prompt, PACER_TOKENS)
    }

    /// Differs between sets of canaries that ask different things.
    pub fn id(&self) -> u64 {
        let mut hasher = blake3::Hasher::new();
        for Request { prompt, max_tokens, .. } in &self.0 {
            let words = prompt.iter().map(|token| token.0).chain([*max_tokens as u32]);
            hasher.update(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        }
        first_word(&hasher)
    }

    /// The length of the deepest, answer included.
    pub fn depth(&self) -> usize {
        self.0.last().map_or(0, |deepest| deepest.prompt.len() + deepest.max_tokens)
    }
}

/// A request that reads and writes only `alphabet`, whatever the model makes of it.
pub fn forced(alphabet: &[TokenId], prompt: usize, answer: usize) -> Request {
    let letter = |at| alphabet[Sampling::GREEDY.random_bits(at) as usize % alphabet.len()];
    let mut request = Request::new((0..prompt).map(letter).collect(), answer);
    // The token with the largest bias wins, and the penalty then sends it to the back of the line.
    let bias = |(rank, &token)| (token, BIAS_GAP * (1000 - rank) as f32);
    request.logit_bias = alphabet.iter().enumerate().map(bias).collect();
    if alphabet.len() > 1 {
        request.sampling.frequency_penalty = BIAS_GAP * alphabet.len() as f32;
    }
    request.sampling.top_logprobs = MAX_TOP_LOGPROBS as u32;
    request
}

/// Differs if any bit of the answers does.
pub fn digest(answers: &[Vec<Sampled>]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for sampled in answers.iter().flatten() {
        for (token, logprob) in sampled.top.iter().chain([&(sampled.token, sampled.logprob)]) {
            hasher.update(&token.0.to_le_bytes()).update(&logprob.to_le_bytes());
        }
    }
    first_word(&hasher)
}

fn first_word(hasher: &blake3::Hasher) -> u64 {
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn canaries_cross_each_boundary_that_the_context_holds_and_share_their_prompts() {
        let spans = |context, deep| -> Vec<_> {
            let canaries = Canaries::new(1000, context, deep);
            let requests = canaries.requests();
            assert!(requests.windows(2).all(|pair| pair[1].prompt.starts_with(&pair[0].prompt)));
            requests.iter().map(|r| (r.prompt.len(), r.prompt.len() + r.max_tokens)).collect()
        };
        assert_eq!(spans(40_000, false), [(32, 160), (224, 352), (480, 608), (2016, 2144)]);
        assert_eq!(spans(40_000, true)[4..], [(4064, 4192), (8160, 8288)]);
        assert_eq!(spans(600, true).len(), 2);
        assert_eq!(spans(64, true), [(32, 64)]);
    }

    #[test]
    fn a_short_context_is_given_shallow_canaries_until_they_have_512_tokens() {
        let canaries = Canaries::new(1000, 400, false).with_enough_tokens();
        let prompts = canaries.requests().iter().map(|canary| canary.prompt.len());
        assert!(prompts.eq([8, 16, 32, 224]) && canaries.boundaries().eq([64, 256]));
    }
}
