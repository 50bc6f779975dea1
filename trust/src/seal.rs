//! A secret encrypted under a passphrase, fit to be stored where others may read it.

use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::error::Unspecified;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};

use crate::AuthorityError;

/// A generated passphrase needs none of these. They slow the guessing of one that a person chose.
const ROUNDS: u32 = 100_000;
/// A damaged record must not keep a coordinator busy for hours.
const MOST_ROUNDS: u32 = 100 * ROUNDS;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    rounds: u32,
    salt: String,
    ciphertext: String,
}

impl Sealed {
    pub fn new(secret: &str, passphrase: &str) -> Result<Self, AuthorityError> {
        let salt: [u8; 16] = ring::rand::generate(&SystemRandom::new())?.expose();
        let (salt, mut bytes) = (BASE64_STANDARD.encode(salt), secret.as_bytes().to_vec());
        let (key, nonce) = derive(passphrase, &salt, ROUNDS)?;
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes)?;
        Ok(Self { rounds: ROUNDS, salt, ciphertext: BASE64_STANDARD.encode(bytes) })
    }

    /// None if the passphrase is another, or the record has been changed.
    pub fn open(&self, passphrase: &str) -> Option<String> {
        let mut bytes = BASE64_STANDARD.decode(&self.ciphertext).ok()?;
        let (key, nonce) = derive(passphrase, &self.salt, self.rounds).ok()?;
        String::from_utf8(key.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?.to_vec()).ok()
    }
}

/// Each salt gives a key that seals one message, so the nonce need not vary.
fn derive(passphrase: &str, salt: &str, rounds: u32) -> Result<(LessSafeKey, Nonce), Unspecified> {
    let rounds = NonZeroU32::new(rounds).filter(|it| it.get() <= MOST_ROUNDS).ok_or(Unspecified)?;
    let mut key = [0; 32];
    pbkdf2::derive(PBKDF2_HMAC_SHA256, rounds, salt.as_bytes(), passphrase.as_bytes(), &mut key);
    let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &key)?);
    Ok((key, Nonce::assume_unique_for_key([0; NONCE_LEN])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_passphrase_opens_a_seal_and_only_as_it_was_made() {
        let sealed = Sealed::new("the key", "right").unwrap();
        assert_eq!(sealed.open("right").as_deref(), Some("the key"));
        assert_eq!(sealed.open("wrong"), None);
        for rounds in [0, 1, u32::MAX] {
            assert_eq!(Sealed { rounds, ..sealed.clone() }.open("right"), None);
        }
    }
}
