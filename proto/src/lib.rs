//! All that a node and a coordinator share: the gRPC types, generated from `lazaret/v1/*.proto`,
//! and the way that channels are set up. It depends on nothing else in the workspace.

mod channel;
mod fault;
mod redact;
mod version;

// An accusation may hold a whole request, and is too rare to be worth a box.
#[allow(clippy::large_enum_variant)]
mod generated {
    tonic::include_proto!("lazaret.v1");
}

pub use channel::{
    AddressError, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, care_client, coordinator_client,
    coordinator_service, describe, endpoint, node_client, node_routes, node_service, serve,
    serve_node, serve_node_with_care, server,
};
pub use generated::*;
pub use version::{OLDEST_PROTOCOL, PROTOCOL, common_protocol};
