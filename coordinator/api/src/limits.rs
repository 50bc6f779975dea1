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
