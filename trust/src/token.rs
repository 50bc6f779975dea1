//! The join token: which authority to trust, and a secret to show to it.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;

use crate::Pin;

const PREFIX: &str = "lzj1_";
pub(crate) const SECRET_BYTES: usize = 16;

/// It has no `Display`, and its `Debug` hides the secret, so that it cannot slip into a log.
#[derive(Clone)]
pub struct JoinToken {
    pub(crate) pin: Pin,
    pub(crate) secret: [u8; SECRET_BYTES],
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "that is not a join token, which is `{PREFIX}` and 64 more characters: `lazaret token` prints it"
)]
pub struct TokenError;

impl JoinToken {
    pub fn expose(&self) -> String {
        let bytes = [&self.pin.0[..], &self.secret].concat();
        format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    /// Takes the same time however much of the secret is right.
    pub fn matches(&self, other: &Self) -> bool {
        self.pin == other.pin && self.secret.ct_eq(&other.secret).into()
    }
}

impl FromStr for JoinToken {
    type Err = TokenError;

    /// Takes it as an editor may have saved it.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let code = text.trim_start_matches('\u{feff}').trim().strip_prefix(PREFIX);
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(code.ok_or(TokenError)?).or(Err(TokenError))?;
        let (pin, secret) = bytes.split_first_chunk().ok_or(TokenError)?;
        Ok(Self { pin: Pin(*pin), secret: secret.try_into().or(Err(TokenError))? })
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "JoinToken({:.8}, ..)", self.pin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_an_editor_and_a_damaged_one_is_refused() {
        let token = JoinToken { pin: Pin([7; 32]), secret: [9; SECRET_BYTES] };
        let text = token.expose();
        assert!(format!("\u{feff} {text}\r\n").parse::<JoinToken>().unwrap().matches(&token));
        for damaged in ["", PREFIX, &text[1..], &text[..65], &format!("{text}AAAA")] {
            assert_eq!(damaged.parse::<JoinToken>().unwrap_err(), TokenError);
        }
        assert!(!token.matches(&JoinToken { secret: [8; SECRET_BYTES], ..token.clone() }));
        assert_eq!(format!("{token:?}"), "JoinToken(07070707, ..)");
    }
}
