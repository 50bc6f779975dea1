//! Which options are settings, read from the commands' own definitions.

use std::error::Error;
use std::ffi::OsStr;

use clap::{Arg, ArgAction, Command};

use super::CONFIG;

/// Every option of these is a setting, and each has a table in the file.
pub const SERVERS: [&str; 3] = ["serve", "coordinator", NODE];
const NODE: &str = "node";
/// These show what a node would do here, so they take its settings.
const AS_A_NODE: [&str; 4] = ["plan", "check", "bench", "doctor"];

/// An option that a variable or the file may give.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub arg: &'a Arg,
    pub key: &'a str,
    /// False where another command's option has claimed the name: a client's `--api-key` is not
    /// the list that a server accepts. Such a setting has no variable, and only its table has it.
    pub owns_its_name: bool,
}

pub struct Catalogue(Command);

impl Catalogue {
    pub fn new(mut root: Command) -> Self {
        root.build();
        Self(root)
    }

    pub fn command(&self, path: &[&str]) -> Option<&Command> {
        path.iter().try_fold(&self.0, |parent, name| parent.find_subcommand(name))
    }

    /// The table that a command reads before the top of the file.
    pub fn table<'a>(path: &[&'a str]) -> Option<&'a str> {
        match path {
            [name] if SERVERS.contains(name) => Some(name),
            [name] if AS_A_NODE.contains(name) => Some(NODE),
            _ => None,
        }
    }

    /// A command with no table has only those that name a variable themselves, so that no stray
    /// `LAZARET_MODEL` narrows the brake and no `LAZARET_REPLACE` empties a store.
    pub fn of(&self, path: &[&str]) -> Vec<Setting<'_>> {
        let model = Self::table(path).and_then(|table| self.command(&[table]));
        let in_table = |key| model.is_some_and(|it| options(it).any(|(_, theirs)| theirs == key));
        let claimed = claimed(&self.0);
        let options = self.command(path).into_iter().flat_map(options);
        (options.filter(|&(arg, key)| arg.get_env().is_some() || in_table(key)))
            .map(|(arg, key)| {
                let is_claimed = claimed.iter().any(|other| other.key == key);
                Setting { arg, key, owns_its_name: arg.get_env().is_some() || !is_claimed }
            })
            .collect()
    }

    /// What may stand in a table, or with `None` at the top of the file and in variables.
    pub fn in_table(&self, table: Option<&str>) -> Vec<Setting<'_>> {
        let Some(table) = table else {
            let servers = SERVERS.iter().flat_map(|name| self.of(&[name]));
            return servers.chain(claimed(&self.0)).filter(|it| it.owns_its_name).collect();
        };
        self.of(&[table])
    }
}

fn options(command: &Command) -> impl Iterator<Item = (&Arg, &str)> {
    (command.get_arguments())
        .filter(|arg| arg.get_action().takes_values() || is_switch(arg))
        .filter_map(|arg| Some((arg, arg.get_long()?)))
        .filter(|&(_, key)| key != CONFIG)
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// The options that name a variable themselves, in this command and all below it.
fn claimed(command: &Command) -> Vec<Setting<'_>> {
    let own = options(command).filter(|(arg, _)| arg.get_env().is_some());
    let own = own.map(|(arg, key)| Setting { arg, key, owns_its_name: true });
    own.chain(command.get_subcommands().flat_map(claimed)).collect()
}

impl Setting<'_> {
    pub fn variable(&self) -> Option<String> {
        let derived = || format!("LAZARET_{}", self.key.to_uppercase().replace('-', "_"));
        let named = self.arg.get_env().map(|name| name.to_string_lossy().into_owned());
        self.owns_its_name.then(|| named.unwrap_or_else(derived))
    }

    pub fn answers_to(&self, key: &str) -> bool {
        let key = key.replace('_', "-");
        key == self.key || self.arg.get_all_aliases().is_some_and(|all| all.contains(&&*key))
    }

    pub fn is_switch(&self) -> bool {
        is_switch(self.arg)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.arg.get_action(), ArgAction::Append)
    }

    /// Whether it is written as `--label KEY=VALUE` is.
    pub fn takes_pairs(&self) -> bool {
        self.is_list() && self.arg.get_value_names().is_some_and(|it| it[0].contains('='))
    }

    pub fn is_secret(&self) -> bool {
        self.arg.is_hide_env_values_set()
    }

    /// Asks the option's own parser, and gives its reason for a refusal.
    pub fn judge(&self, value: &OsStr) -> Result<(), String> {
        let alone = Arg::new("value").action(ArgAction::Append);
        let alone = alone.value_parser(self.arg.get_value_parser().clone());
        let command =
            Command::new("setting").arg(alone.value_delimiter(self.arg.get_value_delimiter()));
        let Err(error) = command.try_get_matches_from(["setting".as_ref(), "--".as_ref(), value])
        else {
            return Ok(());
        };
        let choices = self.arg.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        Err(match error.source() {
            Some(reason) => reason.to_string(),
            None if !choices.is_empty() => format!("write one of {}", choices.join(", ")),
            None if value.is_empty() => "it is empty".into(),
            None => error.kind().to_string(),
        })
    }
}

/// Whether `command` refuses to have both.
pub fn conflict(command: &Command, one: &Arg, other: &Arg) -> bool {
    let names = |a, b| command.get_arg_conflicts_with(a).contains(&b);
    let has = |group: &clap::ArgGroup, arg: &Arg| group.get_args().any(|id| id == arg.get_id());
    let mut choices = command.get_groups().filter(|&group| !group.clone().is_multiple());
    names(one, other) || names(other, one) || choices.any(|it| has(it, one) && has(it, other))
}

/// The name that was most likely meant, if any is close.
pub fn nearest<T: AsRef<str>>(given: &str, names: impl IntoIterator<Item = T>) -> Option<T> {
    let given = given.to_lowercase();
    let distance = |name: &T| strsim::damerau_levenshtein(&given, &name.as_ref().to_lowercase());
    let most = (given.trim_start_matches("lazaret_").len() / 3).clamp(1, 3);
    names.into_iter().filter(|name| distance(name) <= most).min_by_key(distance)
}
