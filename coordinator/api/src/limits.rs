//! The most that a request may ask. `docs/api.md` lists the same figures.

pub const BODY_BYTES: usize = 32 << 20;
pub const MESSAGES: usize = 10_000;
pub const CHOICES: u32 = 128;
pub const STOP_STRINGS: usize = 64;
pub const STOP_STRING_BYTES: usize = 1024;
pub const TOP_LOGPROBS: u32 = 20;
pub const BIASED_TOKENS: usize = 1024;
pub const CACHE_SALT_BYTES: usize = 1024;

/// Bounds a template's time and memory: a unit is about one instruction, or 64 bytes made.
pub const TEMPLATE_FUEL: u64 = 10_000_000;

/// In one body. Each takes far more memory than the two bytes that can spell it.
pub const JSON_VALUES: usize = 2_000_000;
/// Prompts times `n`, or texts to embed.
pub const BATCH: usize = 2048;
/// In all of a batch's prompts, each counted once for every choice.
pub const BATCH_TOKENS: usize = 1 << 25;
/// That one request could be given. An answer that is not streamed holds them all in memory.
pub const LOGPROBS: usize = 1 << 23;
pub const TOOLS: usize = 1024;
pub const TOOL_NAME_BYTES: usize = 256;
pub const SCHEMA_BYTES: usize = 1 << 20;
/// Of JSON objects and arrays. A level of `properties` takes two.
pub const SCHEMA_DEPTH: usize = 64;
/// In all of a request's custom tools.
pub const INPUT_GRAMMAR_BYTES: usize = 128 << 10;
pub const GRAMMAR_BYTES: usize = 4 << 20;
/// The text given to `/tokenize`, or made by `/detokenize`.
pub const TOKENIZED_BYTES: usize = 8 << 20;
