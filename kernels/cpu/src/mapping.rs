//! Large zeroed memory that costs nothing until it is touched.

use std::io;

use memmap2::{MmapMut, MmapOptions};

pub(crate) fn zeroed(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon()?;
    // Decoding streams through all of it for each token, and would miss the TLB every 4 KiB. It is
    // only advice: a system with no huge pages refuses it and loses nothing else.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}
