//! Settings from variables and a file, for the options that the command line leaves out.
//!
//! Nothing here lists an option. The commands' own definitions say which there are, and a value
//! that is found is added to the command line, so it meets the same checks as one that was typed.

mod catalogue;
mod error;
mod file;
#[cfg(test)]
mod tests;
mod variables;

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind::PermissionDenied;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, ValueHint, value_parser};
use tracing::{info, warn};

pub use self::catalogue::SERVERS;
use self::catalogue::{Catalogue, Setting, conflict};
use self::error::{Origin, SettingError};
use self::file::File;
pub use self::variables::Variables;

const CONFIG: &str = "config";
const CONFIG_VARIABLE: &str = "LAZARET_CONFIG";

/// Models are also given without an option, and aliases name them by their order. So models from
/// one source put aside the models and aliases of the sources below it.
const MODELS: [&str; 2] = ["model", "models"];
const ALIAS: &str = "alias";

/// What one source says of one setting.
#[derive(Clone)]
struct Given {
    values: Vec<OsString>,
    origin: Origin,
}

/// A setting that is in force.
struct Taken {
    key: String,
    given: Given,
    is_secret: bool,
}

/// All that came from elsewhere than the command line.
pub struct Settings {
    catalogue: Catalogue,
    file: Option<File>,
    taken: Vec<Taken>,
    /// The keys of the options that were typed.
    typed: Vec<String>,
    pub warnings: Vec<String>,
    has_table: bool,
}

/// Gives `--config` to each command that has options.
pub fn offer(root: Command) -> Command {
    let config = (Arg::new(CONFIG).long(CONFIG).env(CONFIG_VARIABLE).global(true))
        .value_name("FILE")
        .value_hint(ValueHint::FilePath)
        .help_heading("Settings")
        .help(
            "A TOML file of settings [default: ~/.config/lazaret/lazaret.toml, or else \
             /etc/lazaret/lazaret.toml]",
        );
    root.mut_subcommands(|command| {
        let has_options = command.get_arguments().any(|arg| arg.get_long().is_some());
        if has_options && !command.is_hide_set() { command.arg(&config) } else { command }
    })
}

/// Parses `words`, with what `variables` and the file add to them.
pub fn parse(
    root: &Command,
    mut words: Vec<OsString>,
    variables: &Variables,
) -> Result<(ArgMatches, Settings), clap::Error> {
    // This pass only finds what was typed. It runs no option's parser, since some read a pipe.
    let verbatim = |arg: Arg| match arg.get_action().takes_values() {
        true => arg.env(None).value_parser(value_parser!(OsString)),
        false => arg.env(None),
    };
    let Ok(typed) =
        everywhere(root.clone(), verbatim).ignore_errors(true).try_get_matches_from(&words)
    else {
        // Help was asked for, and it should show the variables and choices that this pass hides.
        return Ok((root.clone().try_get_matches_from(words)?, Settings::none(root)));
    };
    let mut settings = Settings::none(root);
    let added = (settings.gather(&typed, variables))
        .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n")))?;
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    match everywhere(root.clone(), |arg| arg.env(None)).try_get_matches_from(words) {
        Ok(matches) => Ok((matches, settings)),
        Err(mut error) => {
            let tips: Vec<_> = settings.sources_of(&error.to_string()).map(Into::into).collect();
            if !tips.is_empty() && error.get(ContextKind::Suggested).is_none() {
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
            }
            Err(error)
        }
    }
}

fn everywhere(command: Command, change: fn(Arg) -> Arg) -> Command {
    command.mut_args(change).mut_subcommands(|inner| everywhere(inner, change))
}

impl Settings {
    fn none(root: &Command) -> Self {
        let catalogue = Catalogue::new(root.clone());
        let (taken, typed, warnings) = Default::default();
        Self { catalogue, file: None, taken, typed, warnings, has_table: false }
    }

    /// Gives the words to add.
    fn gather(
        &mut self,
        mut typed: &ArgMatches,
        variables: &Variables,
    ) -> Result<Vec<OsString>, SettingError> {
        let mut path = Vec::new();
        while let Some((name, inner)) = typed.subcommand() {
            path.push(name);
            typed = inner;
        }
        let (settings, table) = (self.catalogue.of(&path), Catalogue::table(&path));
        let Some(command) = self.catalogue.command(&path).filter(|_| !settings.is_empty()) else {
            return Ok(Vec::new());
        };
        let was_typed = |arg: &&Arg| {
            let id = arg.get_id();
            typed.ids().any(|it| it == id)
                && typed.value_source(id.as_str()) == Some(ValueSource::CommandLine)
        };
        let mut above: Vec<_> = command.get_arguments().filter(was_typed).collect();
        self.typed = above.iter().filter_map(|arg| Some(arg.get_long()?.to_owned())).collect();
        self.has_table = table.is_some();
        self.warnings = variables.misspellings(&self.catalogue);

        let named = typed.try_get_one::<OsString>(CONFIG).ok().flatten().map(OsString::as_os_str);
        let named = named.or(variables.get(CONFIG_VARIABLE)).map(PathBuf::from);
        let home = variables.get("HOME").map(Path::new);
        let found = named.clone().or_else(|| file::find(variables));
        self.file = match found.map(|path| File::read(&path, &self.catalogue, home)).transpose() {
            // The services' own file should not stop the machine's other users.
            Err(SettingError::Unreadable { path, source })
                if named.is_none() && source.kind() == PermissionDenied =>
            {
                self.warnings
                    .push(format!("the settings in {} are left out: {source}", path.display()));
                None
            }
            read => read?,
        };

        let file = self.file.as_ref();
        type Source<'a> = &'a dyn Fn(&Setting) -> Option<Given>;
        let sources: [Source; 3] = [
            &|setting| variables.give(setting),
            &|setting| file?.give(Some(table?), setting),
            &|setting| file?.give(None, setting),
        ];
        let mut added = Vec::new();
        for source in sources {
            let is_open = |it: &&Setting| !above.iter().any(|arg| displaces(command, arg, it.arg));
            let open: Vec<_> = settings.iter().filter(is_open).collect();
            for (setting, given) in open.into_iter().filter_map(|it| Some((it, source(it)?))) {
                added.extend(words(setting, &given)?);
                above.push(setting.arg);
                self.taken.push(Taken {
                    key: setting.key.into(),
                    given,
                    is_secret: setting.is_secret(),
                });
            }
        }
        Ok(added)
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_ref().map(|file| file.path.as_path())
    }

    /// Whether anything but its default gave the option with this key.
    pub fn is_set(&self, key: &str) -> bool {
        self.typed.iter().any(|it| it == key) || self.taken.iter().any(|it| it.key == key)
    }

    /// What any server would refuse in the file, though this command has no use for it.
    pub fn flaws(&self) -> Vec<String> {
        let mut flaws = Vec::new();
        for (file, server) in self.file.iter().flat_map(|file| SERVERS.map(|it| (file, it))) {
            for setting in self.catalogue.of(&[server]) {
                let given = [Some(server), None].map(|table| file.give(table, &setting));
                let errors = given.iter().flatten().filter_map(|it| words(&setting, it).err());
                flaws.extend(errors.map(|error| error.to_string()));
            }
        }
        flaws.sort();
        flaws.dedup();
        flaws
    }

    /// Says what is in force that the command line does not show: names, and never values.
    pub fn log(&self) {
        self.warnings.iter().for_each(|warning| warn!("{warning}"));
        let from = |is_variable: bool| {
            let is_meant =
                |it: &&Taken| matches!(it.given.origin, Origin::Variable(_)) == is_variable;
            let keys: Vec<_> = self.taken.iter().filter(is_meant).map(|it| &it.key[..]).collect();
            Some(keys.join(", ")).filter(|keys| self.has_table && !keys.is_empty())
        };
        if let Some(keys) = from(true) {
            info!("from LAZARET_ variables: {keys}");
        }
        if let Some((keys, path)) = from(false).zip(self.file()) {
            info!("from {}: {keys}", path.display());
        }
    }

    /// Where each setting that an error speaks of was set. Some values, such as a kernel's name,
    /// are found wrong only later, by code that knows nothing of files.
    pub fn sources_of(&self, error: &str) -> impl Iterator<Item = String> {
        let names = move |word: &str| {
            let is_part = |c: char| c.is_alphanumeric() || "-_".contains(c);
            let stands_alone = |(at, _): (usize, &str)| {
                !error[..at].ends_with(is_part) && !error[at + word.len()..].starts_with(is_part)
            };
            word.len() > 2 && error.match_indices(word).any(stands_alone)
        };
        let is_named = move |taken: &&Taken| {
            let values = taken.given.values.iter().filter_map(|value| value.to_str());
            let mut parts = values.flat_map(|value| value.split('='));
            names(&format!("--{}", taken.key)) || !taken.is_secret && parts.any(names)
        };
        let named = self.taken.iter().filter(is_named);
        named.map(|taken| format!("{} is set by {}", taken.key, taken.given.origin))
    }
}

/// Whether `higher`, from a source of more weight, leaves no room for `lower`.
fn displaces(command: &Command, higher: &Arg, lower: &Arg) -> bool {
    let is_model = |arg: &Arg| MODELS.contains(&arg.get_id().as_str());
    higher == lower
        || conflict(command, higher, lower)
        || is_model(higher) && (is_model(lower) || lower.get_id() == ALIAS)
}

/// As they would be typed.
fn words(setting: &Setting, given: &Given) -> Result<Vec<OsString>, SettingError> {
    let refuse = |value: &OsStr, why: String| {
        let what = match setting.is_secret() {
            true => format!("{} is wrong", setting.key),
            false => format!("{} cannot be {value:?}", setting.key),
        };
        SettingError::Value { origin: given.origin.clone(), what, why }
    };
    let mut words = Vec::new();
    for value in &given.values {
        let mut word = OsString::from(format!("--{}", setting.key));
        if setting.is_switch() {
            match value.to_string_lossy().trim().to_lowercase().as_str() {
                "true" | "1" | "yes" | "on" => {}
                "false" | "0" | "no" | "off" => continue,
                _ => return Err(refuse(value, "write true or false".into())),
            }
        } else {
            setting.judge(value).map_err(|why| refuse(value, why))?;
            word.extend(["=".as_ref(), value.as_os_str()]);
        }
        words.push(word);
    }
    Ok(words)
}
