//! Settings in a TOML file.

use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};

use super::catalogue::{Catalogue, SERVERS, Setting, nearest};
use super::{Given, Origin, SettingError, Variables};

const MOST_BYTES: u64 = 1 << 20;

pub struct File {
    pub path: PathBuf,
    entries: Vec<Entry>,
}

struct Entry {
    table: Option<&'static str>,
    key: String,
    given: Given,
}

/// The first of the usual places that has a file.
pub fn find(variables: &Variables) -> Option<PathBuf> {
    let chosen = variables.get("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let own = chosen.or_else(|| Some(Path::new(variables.get("HOME")?).join(".config")));
    let folders = own.into_iter().chain(["/etc".into()]);
    folders.map(|folder| folder.join("lazaret/lazaret.toml")).find(|path| path.exists())
}

impl File {
    /// Checks every key, whichever command it is for.
    pub fn read(
        path: &Path,
        catalogue: &Catalogue,
        home: Option<&Path>,
    ) -> Result<Self, SettingError> {
        let text =
            text(path).map_err(|source| SettingError::Unreadable { path: path.into(), source })?;
        let mut reader = Reader { path, text: &text, catalogue, home, entries: Vec::new() };
        let top = DeTable::parse(&text).map_err(|error| SettingError::Syntax {
            origin: reader.origin(error.span().map_or(0, |span| span.start)),
            why: error.message().into(),
        })?;
        reader.table(None, top.get_ref())?;
        Ok(Self { path: path.into(), entries: reader.entries })
    }

    pub fn give(&self, table: Option<&str>, setting: &Setting) -> Option<Given> {
        let is_meant = |entry: &&Entry| entry.table == table && entry.key == setting.key;
        let entry = self.entries.iter().find(is_meant);
        entry.filter(|_| table.is_some() || setting.owns_its_name).map(|it| it.given.clone())
    }
}

fn text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES
    {
        return Err(io::Error::other("it is over 1 MiB, too long for settings"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or_else(|| io::Error::other("it is not UTF-8: save it as that"))
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    catalogue: &'a Catalogue,
    home: Option<&'a Path>,
    entries: Vec<Entry>,
}

impl Reader<'_> {
    fn origin(&self, offset: usize) -> Origin {
        let ends = self.text.bytes().take(offset).filter(|&byte| byte == b'\n');
        Origin::Line(self.path.into(), ends.count() + 1)
    }

    fn table(&mut self, table: Option<&'static str>, items: &DeTable) -> Result<(), SettingError> {
        let settings = self.catalogue.in_table(table);
        let mut items: Vec<_> = items.iter().collect();
        items.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in items {
            let (origin, key, value) =
                (self.origin(key.span().start), key.get_ref(), value.get_ref());
            let server = SERVERS.into_iter().find(|name| table.is_none() && name == key);
            if let (Some(server), DeValue::Table(inner)) = (server, value) {
                self.table(Some(server), inner)?;
                continue;
            }
            let Some(setting) = settings.iter().find(|setting| setting.answers_to(key)) else {
                let hint = self.hint(table, key, value);
                return Err(SettingError::Unknown { origin, key: key.to_string(), hint });
            };
            let key = setting.key.to_owned();
            if self.entries.iter().any(|entry| entry.table == table && entry.key == key) {
                return Err(SettingError::Repeated { origin, key });
            }
            match self.values(setting, value) {
                Ok(values) => {
                    self.entries.push(Entry { table, key, given: Given { values, origin } })
                }
                Err(why) => return Err(SettingError::Value { origin, what: key, why: why.into() }),
            }
        }
        Ok(())
    }

    fn hint(&self, table: Option<&str>, key: &str, value: &DeValue) -> String {
        let tables = |names: &[&str]| names.iter().map(|it| format!("[{it}]")).collect::<Vec<_>>();
        let has = |table| self.catalogue.in_table(table).iter().any(|it| it.answers_to(key));
        let homes: Vec<_> = SERVERS.into_iter().filter(|&name| has(Some(name))).collect();
        let keys = self.catalogue.in_table(table).into_iter().map(|setting| setting.key);
        if SERVERS.contains(&key) || table.is_none() && value.is_table() {
            format!(": the tables are {}", tables(&SERVERS).join(", "))
        } else if !homes.is_empty() {
            format!(" here: move it under {}", tables(&homes).join(" or "))
        } else if has(None) {
            " here: move it above the first table".into()
        } else if let Some(meant) = nearest(&key.replace('_', "-"), keys) {
            format!(": did you mean {meant}?")
        } else {
            format!(": `lazaret {} --help` lists them", table.unwrap_or("COMMAND"))
        }
    }

    /// As they would be typed after the option.
    fn values(&self, setting: &Setting, value: &DeValue) -> Result<Vec<OsString>, &'static str> {
        let pair = |key: &str, value| {
            let mut pair = OsString::from(format!("{key}="));
            self.word(value).map(|value| pair.push(value)).map(|()| pair)
        };
        let values = match value {
            DeValue::Array(items) if setting.is_list() => {
                items.iter().map(|item| self.word(item.get_ref())).collect()
            }
            DeValue::Table(items) if setting.takes_pairs() => {
                items.iter().map(|(key, value)| pair(key.get_ref(), value.get_ref())).collect()
            }
            DeValue::Boolean(_) if !setting.is_switch() => {
                return Err("give it a value: it is not a switch");
            }
            _ => self.word(value).map(|word| vec![word]),
        };
        values.ok_or(match setting.is_list() {
            true => "write a list of strings, such as [\"a\", \"b\"]",
            false => "it takes one value, not a list or a table",
        })
    }

    fn word(&self, value: &DeValue) -> Option<OsString> {
        Some(match value {
            DeValue::String(text) => match (text.strip_prefix("~/"), self.home) {
                (Some(rest), Some(home)) => home.join(rest).into(),
                _ => text.as_ref().into(),
            },
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string())
                .into(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(yes) => yes.to_string().into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Array(_) | DeValue::Table(_) => return None,
        })
    }
}
