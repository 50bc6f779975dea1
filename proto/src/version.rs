//! Protocol versions. A new field needs no new version; a change of meaning does.

pub const PROTOCOL: u32 = 1;
pub const OLDEST_PROTOCOL: u32 = 1;

/// The newest version that this build and a peer both speak.
pub fn common_protocol(peer_oldest: u32, peer_newest: u32) -> Option<u32> {
    let newest = PROTOCOL.min(peer_newest);
    (newest >= OLDEST_PROTOCOL.max(peer_oldest)).then_some(newest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_peer_is_met_at_our_version_if_it_still_speaks_it() {
        assert_eq!(common_protocol(OLDEST_PROTOCOL, PROTOCOL + 3), Some(PROTOCOL));
        assert_eq!(common_protocol(PROTOCOL + 1, PROTOCOL + 3), None);
        assert_eq!(common_protocol(0, OLDEST_PROTOCOL - 1), None);
    }
}
