//! A key's text, which is never logged or stored, and its digest, which is stored.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Lets a scanner of leaked secrets know one.
const PREFIX: &str = "lzk_";
const LONGEST: usize = 1024;
/// For a key that somebody chose, and that opens more than the models.
const SHORTEST_STRONG: usize = 16;
const MOST_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Secret(String);

/// Comparing two takes the same time wherever they differ. A fast hash is enough, since the keys
/// whose digests are stored are 256 random bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Digest(blake3::Hash);

/// None of these quotes the key.
#[derive(Debug, thiserror::Error)]
pub enum SecretError {
    #[error(
        "a key is 1 to {LONGEST} ASCII letters, digits and signs, with no space: `lazaret keys \
         generate` prints one"
    )]
    Malformed,
    #[error(
        "a key of fewer than {SHORTEST_STRONG} characters can be guessed: `lazaret keys generate` \
         prints a good one"
    )]
    Weak,
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, std::io::Error),
    #[error("{0:?} is not a file of keys: it is over 1 MiB")]
    TooLarge(PathBuf),
    #[error("line {1} of {0:?} is not a key: {problem}", problem = Self::Malformed)]
    BadLine(PathBuf, usize),
    #[error("{0:?} has no key in it: `lazaret keys generate` prints one")]
    Empty(PathBuf),
    #[error("{0:?} has {1} keys in it, and must have one")]
    Several(PathBuf, usize),
    #[error("the system gave no random numbers: {0}")]
    NoRandomness(String),
}

impl Secret {
    pub fn generate() -> Result<Self, SecretError> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|why| SecretError::NoRandomness(why.to_string()))?;
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self(format!("{PREFIX}{digits}")))
    }

    /// One key a line, apart from blank lines and those that begin with `#`.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, SecretError> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|why| SecretError::Unreadable(path.into(), why))?;
        if bytes.len() as u64 > MOST_FILE_BYTES {
            return Err(SecretError::TooLarge(path.into()));
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        let keys = lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            .map(|(line, number)| line.parse().or(Err(SecretError::BadLine(path.into(), number))))
            .collect::<Result<Vec<_>, _>>()?;
        if keys.is_empty() { Err(SecretError::Empty(path.into())) } else { Ok(keys) }
    }

    pub fn read(path: &Path) -> Result<Self, SecretError> {
        match <[Self; 1]>::try_from(Self::read_all(path)?) {
            Ok([only]) => Ok(only),
            Err(all) => Err(SecretError::Several(path.into(), all.len())),
        }
    }

    pub fn if_strong(self) -> Result<Self, SecretError> {
        if self.0.len() < SHORTEST_STRONG { Err(SecretError::Weak) } else { Ok(self) }
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(self.0.as_bytes())
    }
}

impl FromStr for Secret {
    type Err = SecretError;

    /// A variable that was filled from a file often ends with a newline.
    fn from_str(text: &str) -> Result<Self, SecretError> {
        let text = text.trim();
        let fits_a_header = text.bytes().all(|byte| byte.is_ascii_graphic());
        let is_valid = fits_a_header && (1..=LONGEST).contains(&text.len());
        is_valid.then(|| Self(text.into())).ok_or(SecretError::Malformed)
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Digest {
    pub fn of(secret: &[u8]) -> Self {
        Self(blake3::derive_key("lazaret key digest", secret).into())
    }

    /// A cache salt that no other key can come to, whatever salt its client asks for.
    pub fn salt(&self, asked: &[u8]) -> Vec<u8> {
        blake3::keyed_hash(self.0.as_bytes(), asked).as_bytes().into()
    }
}

impl TryFrom<String> for Digest {
    type Error = blake3::HexError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        blake3::Hash::from_hex(hex).map(Self)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.0.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8]) -> Result<Secret, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        Secret::read(file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_key_file_may_come_from_any_editor() {
        for content in ["key", "key\n", "\u{feff}key\r\n", "# ours\r\n\r\n  key \r\n\r\n"] {
            assert_eq!(read(content.as_bytes()).unwrap().expose(), "key");
        }
    }

    #[test]
    fn a_bad_key_file_is_explained_and_never_quoted() {
        for (content, expected) in [
            (&b"\n# none\n"[..], "has no key"),
            (b"hush1\nhush2\n", "has 2 keys"),
            (b"\nhush hush\n", "line 2"),
            (b"\xff\xfeh\0u\0s\0h\0", "line 1"),
        ] {
            let message = read(content).unwrap_err();
            assert!(message.contains(expected) && !message.contains("hush"), "{message}");
        }
        assert_eq!(format!("{:?}", Secret::generate().unwrap()), "Secret(..)");
    }
}
