//! Logs, as text or as JSON. They go to stderr, so that stdout holds only a command's result.

use std::fmt;
use std::io::{IsTerminal, stderr};
use std::sync::OnceLock;

use tracing::field::Field;
use tracing::{Level, Metadata};
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{ParseError, Targets, filter_fn};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

static IN_FORCE: OnceLock<Logging> = OnceLock::new();

#[derive(Clone, Debug)]
pub struct Logging {
    /// A level, or a list such as `warn,lazaret=info`.
    pub filter: String,
    pub is_json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("--log or LAZARET_LOG: {0:?} is not a filter such as debug")]
pub struct FilterError(String, #[source] ParseError);

impl Logging {
    /// Call it once.
    pub fn start(self) -> Result<(), FilterError> {
        let filter = self.filter.parse::<Targets>();
        let filter = filter.map_err(|cause| FilterError(self.filter.clone(), cause))?;
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
        let lines = if self.is_json {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        } else {
            let lines = lines.with_ansi(stderr().is_terminal()).with_target(false);
            lines.fmt_fields(debug_fn(write_field).delimited(" ")).boxed()
        };
        tracing_subscriber::registry().with(lines).with(filter).with(filter_fn(is_safe)).init();
        IN_FORCE.get_or_init(|| self);
        Ok(())
    }

    pub fn in_force() -> Option<&'static Self> {
        IN_FORCE.get()
    }

    /// The variables under which a child of this program logs in the same way.
    pub fn variables(&self) -> [(&'static str, &str); 2] {
        let format = if self.is_json { "json" } else { "text" };
        [("LAZARET_LOG", &self.filter), ("LAZARET_LOG_FORMAT", format)]
    }
}

/// Below a warning, the exporter writes out its endpoint and its headers.
fn is_safe(line: &Metadata) -> bool {
    *line.level() <= Level::WARN || !line.target().starts_with("opentelemetry")
}

fn write_field(out: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    out.write_str(&on_one_line(&format!("{value:?}")))
}

/// Words from a node or a model's files must not forge a line, or drive or reorder a terminal.
fn on_one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\0'..' ' | '\x7f'..'\u{a0}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                line.extend(character.escape_default());
            }
            _ => line.push(character),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_words_stay_on_their_line_and_out_of_the_terminals_controls() {
        let line = on_one_line("né \"a\"\nERROR b\x1b[2J\u{9b}\u{202e}");
        assert_eq!(line, r#"né "a"\nERROR b\u{1b}[2J\u{9b}\u{202e}"#);
    }
}
