use std::io::Write;

use tempfile::NamedTempFile;

use super::*;

struct Outcome {
    matches: ArgMatches,
    settings: Settings,
}

fn read(line: &str, variables: &[(&str, &str)], text: impl AsRef<[u8]>) -> Result<Outcome, String> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_ref()).unwrap();
    let path = file.path().to_str().unwrap();
    let own = [(CONFIG_VARIABLE, path), ("HOME", "/home/me")];
    let variables = own.iter().chain(variables).copied().collect();
    let words = ["lazaret"].into_iter().chain(line.split(' ')).map(Into::into).collect();
    let (mut matches, settings) = parse(&crate::definition(), words, &variables)
        .map_err(|error| error.to_string().replace(path, "FILE"))?;
    while let Some((_, inner)) = matches.remove_subcommand() {
        matches = inner;
    }
    Ok(Outcome { matches, settings })
}

impl Outcome {
    fn raw(&self, id: &str) -> String {
        let values = self.matches.get_raw(id).into_iter().flatten();
        values.map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

fn value(id: &str, line: &str, variables: &[(&str, &str)], text: &str) -> String {
    read(line, variables, text).unwrap().raw(id)
}

fn refusal(line: &str, variables: &[(&str, &str)], text: impl AsRef<[u8]>) -> String {
    let error = read(line, variables, text).err().unwrap();
    error.trim().trim_start_matches("error: ").into()
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_commands_table_which_beats_the_top() {
    let (file, variable) = ("threads = 1\n[serve]\nthreads = 2", [("LAZARET_THREADS", "3")]);
    assert_eq!(value("threads", "serve m -t 4", &variable, file), "4");
    assert_eq!(value("threads", "serve m", &variable, file), "3");
    assert_eq!(value("threads", "serve m", &[("LAZARET_THREADS", "")], file), "2");
    assert_eq!(value("threads", "node --join a", &[], file), "1");
    assert_eq!(value("threads", "serve -- -m", &[], file), "2");
}

#[test]
fn a_file_from_windows_can_give_a_node_everything() {
    let file = "\u{feff}[node]\r\njoin = ['a', 'b']\r\nmodel = '~/m.gguf'\r\nctx_size = 4_096\r\n\
                gpu-layers = -1\r\nallow-drills = true\r\nprobation = 0.5\r\n\
                kernel = { decode_split = 'off' }\r\n[node.label]\r\nrack = 7\r\n";
    let node = read("node", &[], file).unwrap();
    let ids = [
        "join",
        "model",
        "ctx_size",
        "n_gpu_layers",
        "allow_drills",
        "probation",
        "kernel",
        "label",
    ];
    assert_eq!(
        ids.map(|id| node.raw(id)),
        ["a b", "/home/me/m.gguf", "4096", "-1", "true", "0.5", "decode_split=off", "rack=7"]
    );
}

#[test]
fn a_variable_turns_off_the_files_switch_and_replaces_its_list() {
    let variables = [("LAZARET_ALLOW_DRILLS", "0"), ("LAZARET_LABEL", "a=1, b=2,")];
    let serve = read("serve m", &variables, "allow-drills = true\nlabel = ['c=3']").unwrap();
    assert_eq!([serve.raw("allow_drills"), serve.raw("label")], ["false", "a=1 b=2"]);
}

#[test]
fn a_higher_source_puts_aside_what_would_conflict_with_it() {
    let coordinator = read("coordinator --port 9", &[("LAZARET_LISTEN", "[::1]:7")], "").unwrap();
    assert_eq!([coordinator.raw("port"), coordinator.raw("listen")], ["9", "127.0.0.1:8080"]);

    let file = "model = ['a', 'b']\nalias = ['x', 'y']";
    assert_eq!(value("alias", "serve", &[], file), "x y");
    let serve = read("serve other", &[], file).unwrap();
    assert_eq!([serve.raw("model"), serve.raw("alias")], ["", ""]);
    assert_eq!(value("alias", "plan other", &[], file), "");
}

#[test]
fn two_settings_that_conflict_in_one_source_are_refused_with_their_lines() {
    let error = refusal("coordinator", &[], "listen = 'a:1'\nport = 2");
    assert!(error.contains("listen is set by FILE, line 1"), "{error}");
    assert!(error.contains("port is set by FILE, line 2"), "{error}");
}

#[test]
fn an_option_may_find_the_one_that_it_needs_in_another_source() {
    assert_eq!(value("etcd", "coordinator --etcd-prefix /p", &[], "etcd = 'a,b'"), "a b");
}

#[test]
fn a_nodes_settings_never_narrow_or_redirect_an_operators_command() {
    let variables = [("LAZARET_MODEL", "m"), ("LAZARET_DATA_DIR", "/d"), ("LAZARET_REPLACE", "1")];
    let file = "url = 'there'\ndevice = 'cpu'\netcd = 'e'";
    let brake = read("flags set k off", &variables, file).unwrap();
    assert_eq!([brake.raw("model"), brake.raw("device"), brake.raw("url")], ["", "", "there"]);
    let import = read("store import f", &variables, file).unwrap();
    assert_eq!(
        [import.raw("data_dir"), import.raw("etcd"), import.raw("replace")],
        ["", "", "false"]
    );
    assert_eq!(value("url", "nodes --url here drain a", &[("LAZARET_URL", "x")], file), "here");
}

#[test]
fn bench_runs_as_the_node_would() {
    assert_eq!(value("device", "bench m", &[], "[node]\ndevice = 'cpu'\njoin = 'a'"), "cpu");
}

#[test]
fn a_clients_key_is_not_one_that_a_server_accepts() {
    let file = "api-key = 'the-key-of-a-client'";
    assert_eq!(
        value("api_key", "serve m", &[("LAZARET_API_KEY", "the-key-of-a-client")], file),
        ""
    );
}

#[test]
fn the_admin_key_reaches_servers_and_commands_alike() {
    for line in ["coordinator", "serve m", "nodes"] {
        assert_eq!(value("admin_key", line, &[("LAZARET_ADMIN_KEY", "k")], ""), "k");
        assert_eq!(value("admin_key_file", line, &[("LAZARET_ADMIN_KEY_FILE", "f")], ""), "f");
        assert_eq!(value("admin_key_file", line, &[], "admin-key-file = 'f'"), "f");
    }
}

#[test]
fn what_kubernetes_says_of_a_service_named_lazaret_is_ignored_in_silence() {
    let variables = [
        ("LAZARET_PORT", "tcp://10.0.0.1:8080"),
        ("LAZARET_PORT_8080_TCP", "tcp://10.0.0.1:8080"),
        ("LAZARET_SERVICE_HOST", "10.0.0.1"),
        ("LAZARET_SERVICE_PORT", "8080"),
        ("LAZARET_ETCD_PORT", "tcp://10.0.0.2:2379"),
    ];
    let coordinator = read("coordinator", &variables, "").unwrap();
    assert_eq!((coordinator.raw("port"), coordinator.settings.warnings), (String::new(), vec![]));
    assert_eq!(value("port", "coordinator", &[("LAZARET_PORT", "9")], ""), "9");
}

#[test]
fn a_misspelt_variable_draws_a_warning() {
    let variables = [("LAZARET_THREDS", "2"), ("LAZARET_TEST_LLAMA_SERVER", "f")];
    let serve = read("serve m", &variables, "").unwrap();
    let expected = "\"LAZARET_THREDS\" means nothing: did you mean LAZARET_THREADS?";
    assert_eq!(serve.settings.warnings, [expected]);
}

#[test]
fn a_wrong_key_is_named_with_its_line_and_what_was_meant() {
    for (file, expected) in [
        (
            "\u{feff}# a\r\n\r\nthreds = 2",
            "line 3: there is no setting \"threds\": did you mean threads?",
        ),
        ("[node]\nModels = []", "line 2: there is no setting \"Models\": did you mean model?"),
        (
            "[coordinator]\njoin = 'a'",
            "line 2: there is no setting \"join\" here: move it under [node]",
        ),
        (
            "[node]\nurl = 'a'",
            "line 2: there is no setting \"url\" here: move it above the first table",
        ),
        (
            "[worker]",
            "line 1: there is no setting \"worker\": the tables are [serve], [coordinator], [node]",
        ),
        (
            "[node]\n\"\\e[2J\" = 1",
            "line 2: there is no setting \"\\u{1b}[2J\": `lazaret node --help` lists them",
        ),
        ("ctx_size = 1\nctx-size = 2", "line 2: ctx-size is set twice"),
    ] {
        assert_eq!(refusal("nodes", &[], file), format!("FILE, {expected}"));
    }
}

#[test]
fn a_wrong_value_is_named_with_its_source_and_the_reason() {
    for (file, expected) in [
        ("\naudit-share = 2", "line 2: audit-share cannot be \"2\": give a number from 0 to 1"),
        ("engine = 'x'", "line 1: engine cannot be \"x\": write one of native, llama-server"),
        ("threads = [1, 2]", "line 1: threads: it takes one value, not a list or a table"),
        ("data-dir = false", "line 1: data-dir: give it a value: it is not a switch"),
        ("data-dir = ''", "line 1: data-dir cannot be \"\": it is empty"),
    ] {
        assert_eq!(refusal("serve m", &[], file), format!("FILE, {expected}"));
    }
    assert_eq!(
        refusal("serve m", &[("LAZARET_ALLOW_DRILLS", "maybe")], ""),
        "LAZARET_ALLOW_DRILLS: allow-drills cannot be \"maybe\": write true or false"
    );
}

#[test]
fn a_value_that_is_found_wrong_later_is_traced_to_its_line() {
    let serve = read("serve m", &[], "threads = 2\nkernel = ['decode_splat=off']").unwrap();
    let sources: Vec<_> =
        serve.settings.sources_of("there is no kernel \"decode_splat\"").collect();
    assert!(
        matches!(&sources[..], [only] if only.starts_with("kernel is") && only.ends_with("line 2"))
    );
}

#[test]
fn a_file_that_cannot_be_read_is_refused_without_being_quoted() {
    let error = refusal("serve m", &[], "\nadmin-key = hunter2");
    assert!(
        error.starts_with("FILE, line 2: this is not TOML") && !error.contains("hunter2"),
        "{error}"
    );
    assert!(refusal("serve m", &[], b"\xff\xfea\0").ends_with("it is not UTF-8: save it as that"));
    assert!(
        refusal("serve m --config /no/such", &[], "")
            .starts_with("cannot read the settings in /no/such")
    );
}

#[test]
fn help_and_the_engines_process_read_no_file() {
    assert!(refusal("serve --help", &[], "?").contains("Usage: lazaret serve"));
    assert!(read(lazaret_worker::ENGINE_COMMAND, &[], "?").is_ok());
}

#[test]
fn every_secret_is_marked_so_that_neither_help_nor_an_error_shows_it() {
    let catalogue = Catalogue::new(crate::definition());
    for setting in [None].into_iter().chain(SERVERS.map(Some)).flat_map(|it| catalogue.in_table(it))
    {
        let is_secret = ["key", "token", "password", "secret", "webhook"]
            .iter()
            .any(|it| setting.key.ends_with(it));
        let is_a_file = setting.arg.get_value_names().is_some_and(|names| names[0] == "FILE");
        assert!(
            !is_secret || is_a_file || setting.is_secret(),
            "--{} needs hide_env_values",
            setting.key
        );
    }
}
