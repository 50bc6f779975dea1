//! Memory that costs nothing until it is needed.

use std::io;

use memmap2::{MmapMut, MmapOptions};

/// The first `length` items of a buffer that only ever grows, so that steps seldom allocate.
pub fn at_least<T: Clone + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [T] {
    if buffer.len() < length {
        buffer.resize(length, T::default());
    }
    &mut buffer[..length]
}

/// A mapping for weights or the cache.
pub(crate) fn zeroed(bytes: usize) -> io::Result<MmapMut> {
    let memory = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    // Decoding streams through all of it for each token, and would miss the TLB every 4 KiB. It is
    // only advice: a system with no huge pages refuses it and loses nothing else.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}
