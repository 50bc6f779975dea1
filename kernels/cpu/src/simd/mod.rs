//! The instruction set, chosen at run time.

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa;

impl Isa {
    pub fn best() -> Self {
        Self
    }

    pub fn name(self) -> &'static str {
        "portable"
    }
}
