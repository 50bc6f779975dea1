//! llama.cpp's options of one dash and several letters, which clap would read as several options.

use std::ffi::OsString;

const LONG: [(&str, &str); 3] =
    [("-ngl", "--n-gpu-layers"), ("-dev", "--device"), ("-np", "--parallel")];

const WITH_A_NODE: [&str; 2] = ["serve", "node"];
const WITH_ONE_MODEL: [&str; 3] = ["plan", "bench", "check"];

pub fn respell(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let is_among = |commands: &[&str]| {
        arguments.get(1).is_some_and(|given| commands.iter().any(|command| given == command))
    };
    let has_one_model = is_among(&WITH_ONE_MODEL);
    if !has_one_model && !is_among(&WITH_A_NODE) {
        return arguments;
    }
    let end = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    let literal = arguments.split_off(end);
    // Without its `-m`, the model is the command's one plain argument.
    arguments.retain(|word| !(has_one_model && (word == "-m" || word == "--model")));
    for word in &mut arguments {
        if let Some((_, long)) = LONG.iter().find(|(short, _)| word == short) {
            *word = long.into();
        }
    }
    [arguments, literal].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nodes_options_are_respelt_and_none_after_two_dashes() {
        for (given, expected) in [
            ("l serve -m a -ngl 0 -- -dev", "l serve -m a --n-gpu-layers 0 -- -dev"),
            ("l bench -m a -dev none -d 5", "l bench a --device none -d 5"),
            ("l nodes drain -dev", "l nodes drain -dev"),
        ] {
            let respelt = respell(given.split(' ').map(Into::into));
            assert_eq!(respelt.join(" ".as_ref()), expected);
        }
    }
}
