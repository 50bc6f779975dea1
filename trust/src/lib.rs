//! Who is who in a fleet: its certificate authority, the join token, and TLS between its members.
//!
//! Every member presents its own certificate and then the authority's, and knows the authority by
//! its hash, the [`Pin`]. A certificate gives a role and a node's name. Whether that node is still
//! welcome is the coordinators' to say. The crate may depend on `proto` only.

mod authority;
mod dial;
mod holder;
mod https;
mod identity;
mod node;
mod private_file;
mod seal;
mod severable;
mod token;
mod verifier;

pub use authority::{Authority, AuthorityError};
pub use dial::{DialError, endpoint, probe};
pub use holder::{Holder, KeyId, Pin, Role};
pub use https::{CertificateFiles, GivenCertificate, HttpsError};
pub use identity::{FLEET_SERVER_NAME, HANDSHAKE_TIMEOUT, Identity};
pub use node::{Credentials, CredentialsError};
pub use private_file::write_private;
pub use seal::Sealed;
pub use token::{JoinToken, TokenError};
pub use verifier::Expect;
