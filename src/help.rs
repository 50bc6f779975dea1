//! The examples at the end of each command's help. They are all in `examples.txt`.

use clap::Command;
use clap::builder::StyledStr;

use crate::settings::SERVERS;

const EXAMPLES: &str = include_str!("examples.txt");

/// The program's own help has room for the first few, which are the ones to start with.
const FIRST_FEW: usize = 4;

struct Example {
    purpose: &'static str,
    line: &'static str,
}

impl Example {
    fn all() -> impl Iterator<Item = Self> {
        let pairs = EXAMPLES.lines().zip(EXAMPLES.lines().skip(1));
        let pairs = pairs.filter(|(_, line)| line.starts_with("lazaret "));
        pairs.map(|(purpose, line)| Self { purpose, line })
    }

    fn is_of(&self, path: &str) -> bool {
        self.line.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    }
}

pub fn with_examples(root: Command) -> Command {
    let path = root.get_name().to_owned();
    illustrate(root, &path, FIRST_FEW)
}

fn illustrate(command: Command, path: &str, most: usize) -> Command {
    let heading = *command.get_styles().get_header();
    let mut text = format!("{heading}Examples:{heading:#}\n");
    for Example { purpose, line } in Example::all().filter(|it| it.is_of(path)).take(most) {
        text += &format!("  {purpose}\n  {line}\n\n");
    }
    if SERVERS.iter().any(|name| path == format!("lazaret {name}")) {
        text += "An option such as --data-dir can also be given as LAZARET_DATA_DIR, or as data-dir in \
                 the file of settings.";
    }
    command.after_help(StyledStr::from(text.trim_end().to_owned())).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        illustrate(inner, &path, usize::MAX)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spellings::respell;

    #[test]
    fn every_example_says_what_it_is_for_and_parses() {
        let lines = EXAMPLES.lines().filter(|line| !line.is_empty()).count();
        assert_eq!(lines, 2 * Example::all().count(), "each is one comment and one command");
        for Example { purpose, line } in Example::all() {
            assert!(purpose.starts_with("# "), "{line}");
            let words = shlex::split(line).unwrap().into_iter();
            let words = words.take_while(|word| !["|", ">", "<"].contains(&word.as_str()));
            if let Err(error) =
                crate::definition().try_get_matches_from(respell(words.map(Into::into)))
            {
                panic!("{line}\n{error}");
            }
        }
    }

    #[test]
    fn every_command_has_an_example_in_its_help() {
        let mut commands = vec![("lazaret".to_owned(), crate::definition())];
        let mut bare = Vec::new();
        while let Some((path, command)) = commands.pop() {
            let inner = command.get_subcommands().filter(|it| !it.is_hide_set());
            commands.extend(inner.map(|it| (format!("{path} {}", it.get_name()), it.clone())));
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            if !help.contains(&format!("\n  {path}")) {
                bare.push(path);
            }
        }
        assert_eq!(bare, [""; 0], "add examples to src/examples.txt");
    }
}
