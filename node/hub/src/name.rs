//! `owner/repo[:QUANT]`.

use std::fmt;

pub(crate) struct Name {
    /// `owner/repo`, safe in a URL and in a file name.
    pub repo: String,
    pub quant: Option<String>,
}

impl Name {
    pub fn parse(text: &str) -> Option<Self> {
        let (repo, quant) = text.split_once(':').map_or((text, None), |(r, q)| (r, Some(q)));
        let (owner, model) = repo.split_once('/')?;
        let is_word = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && !part.contains("..")
                && !part.contains("--")
        };
        let is_quant = |quant: &str| !quant.is_empty() && !quant.contains(char::is_control);
        // `models/x.gguf` is a mistyped path, which is none of the hub's business.
        let is_file = quant.is_none() && model.ends_with(".gguf");
        (is_word(owner) && is_word(model) && quant.is_none_or(is_quant) && !is_file)
            .then(|| Self { repo: repo.to_owned(), quant: quant.map(str::to_owned) })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repo)?;
        self.quant.iter().try_for_each(|quant| write!(f, ":{quant}"))
    }
}
