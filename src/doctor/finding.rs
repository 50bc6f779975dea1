//! What the doctor has to say.

use std::fmt;

use lazaret_server::operator::printable;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Lazaret will run, though perhaps not as was hoped.
    Warning,
    Bad,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub found: String,
    /// What to do about it.
    pub advice: Option<String>,
}

impl Finding {
    pub fn ok(check: &'static str, found: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, found: found.into(), advice: None }
    }
}

impl Verdict {
    pub fn of(
        self,
        check: &'static str,
        found: impl Into<String>,
        advice: impl Into<String>,
    ) -> Finding {
        Finding { check, verdict: self, found: found.into(), advice: Some(advice.into()) }
    }

    pub fn bad_if(it_matters: bool) -> Self {
        if it_matters { Self::Bad } else { Self::Warning }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Bad => "BAD",
        };
        writeln!(f, "{verdict:9}{:13}{}", self.check, printable(&self.found))?;
        self.advice.iter().try_for_each(|advice| writeln!(f, "{:22}{}", "", printable(advice)))
    }
}
