//! What the evidence of a fault suggests. It only orders the suspects: an experiment still decides.

use lazaret_backend::{BackendKind, Variant};

use super::FIRST_SUSPECT;

/// How the device's driver, the kernel's log and an exit status speak of a bad address: amdgpu's
/// page fault, NVIDIA's MMU fault, `VK_EXT_device_fault`, and a software device's signals.
const BAD_ADDRESS: [&str; 6] =
    ["page fault", "MMU Fault", "invalid read", "invalid write", "SIGSEGV", "SIGBUS"];
const TIME_OUT: [&str; 3] = [" timeout", "TIMEOUT", "no progress"];

#[derive(Clone, Debug, Default)]
pub struct Clues {
    /// The variant that was running when the device failed, then the one that ran before it, which
    /// may have handed it a NaN or a wild index.
    pub named: Vec<String>,
    pub bad_address: bool,
    pub time_out: bool,
}

impl Clues {
    pub fn read(&mut self, evidence: &str) {
        self.bad_address |= BAD_ADDRESS.iter().any(|words| evidence.contains(words));
        self.time_out |= TIME_OUT.iter().any(|words| evidence.contains(words));
    }

    /// Lower is likelier. Kernels that share their code stay together, unless an address tells them
    /// apart: attention takes addresses and the length of its loops from data, and experts' products
    /// take addresses from the router.
    pub(super) fn rank(&self, backend: BackendKind, kernel: &str) -> usize {
        let family = |name| backend.variant(name).map(|v: &Variant| v.builds_on.unwrap_or(v.name));
        let named = self.named.iter().position(|name| family(name) == family(kernel));
        let is_likely = (kernel.contains("attention") && (self.bad_address || self.time_out))
            || (kernel.contains("experts") && self.bad_address);
        named.unwrap_or(match family(kernel) {
            Some(FIRST_SUSPECT) => self.named.len(),
            _ => self.named.len() + 2 - usize::from(is_likely),
        })
    }
}
