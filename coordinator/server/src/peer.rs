//! Who is at the other end of a connection. Each of its requests has this as an extension.

use std::net::SocketAddr;

use lazaret_trust::Holder;

#[derive(Clone, Debug)]
pub(crate) struct Peer {
    /// A reverse proxy makes everyone's a loopback address, so it earns no trust.
    pub address: SocketAddr,
    pub is_encrypted: bool,
    /// From the fleet's authority. It counts on the fleet's gRPC routes, and on no others.
    pub certificate: Option<Holder>,
}
