//! The grammar of a custom tool's input, in every family's way of writing a call.

use lazaret_api::{ApiError, Prepared, limits, openai};
use serde_json::{Value, json};

use crate::families::{Answer, END, FAMILIES, Family};
use crate::judge::Judge;
use crate::sample::Sample;

/// Lines that run to their end, as in a coding agent's patches.
const LINES: &str = r##"
start: "begin" LF edit+ "end" LF?  // A comment.
?edit: ("+" | "-") /(.*)/ LF -> line
     # Another.
     | "say "i QUOTED~1..2 LF
QUOTED: "\x22" ("a".."c")+ "\"" | /[\/\\]{2}/
%import common.LF
"##;

const SUMS: &str = r#"
start: sum
sum: term ("+" term)*
term: N | TEXT | "(" sum ")"
%import common.SIGNED_INT -> N
%import common (ESCAPED_STRING)
TEXT: ESCAPED_STRING
%ignore " "
"#;

fn prepare(sample: &Sample, format: &Value, choice: &str) -> Result<Prepared, ApiError> {
    let tools = json!([{ "type": "custom", "name": "run", "format": format }]);
    let body = json!({ "model": "m", "input": "Hi", "tools": tools, "tool_choice": choice });
    let (request, _) = openai::read_responses(body.to_string().as_bytes())?;
    Ok(sample.prepare_all(request)?.remove(0))
}

fn grammar(syntax: &str, definition: &str) -> Value {
    json!({ "type": "grammar", "syntax": syntax, "definition": definition })
}

/// The inputs that are allowed must also come out of the parser as they went in.
fn check(format: Value, is_recursive: bool, allowed: &[&str], forbidden: &[&str]) {
    for family in FAMILIES {
        let sample = family.sample();
        let in_tags = family.writes(&[""]).contains("<parameter=");
        let call = |input: &str| {
            let quoted = json!(input).to_string();
            family
                .writes(&[if in_tags && is_recursive { &quoted } else { input }])
                .replacen("code", "input", 1)
        };
        let judge = Judge::of(&sample, prepare(&sample, &format, "auto").unwrap());
        judge.holds(&["Hi"], &[]);
        for input in allowed {
            judge.holds(&[&call(input)], &[]);
            let transcriber = prepare(&sample, &format, "required").unwrap().transcribers.remove(0);
            let answer = Answer::of(transcriber, &sample.encode(&(call(input) + END)));
            assert_eq!(answer.parsed(), json!([{ "run": { "input": input } }]), "{family:?}");
        }
        forbidden.iter().for_each(|input| judge.holds(&[], &[&call(input)]));
    }
}

#[test]
fn an_input_keeps_to_its_lark_grammar_whatever_json_has_to_escape() {
    let allowed = ["begin\n+a \"b\"\t\\n\x01\n-\nend\n", "begin\nSAY \"ab\"/\\\nend"];
    let forbidden = ["", "begin\nend", "begin\n+a\nb\nend", "begin\nsay \"d\"\nend"];
    check(grammar("lark", LINES), false, &allowed, &forbidden);
}

#[test]
fn an_input_keeps_to_a_grammar_with_recursion() {
    check(grammar("lark", SUMS), true, &[r#"(-1 + ("a\"" +2))"#], &["(1", "1 2", "a"]);
}

#[test]
fn an_input_keeps_to_its_regular_expression() {
    let format = grammar("regex", r#"(?i)^[a-c/]+\s(?s:.)["\n]\d{2}$"#);
    check(format, false, &["aB/\t\n\"12"], &["a  \"1", "d  \"12", "a  \"12 "]);
}

#[test]
fn an_input_between_tags_cannot_close_them_early() {
    let (family, anything) = (Family::Tags, grammar("regex", r"[\s\S]+"));
    let sample = family.sample();
    let call = |input| family.writes(&[input]).replace("code", "input");
    Judge::of(&sample, prepare(&sample, &anything, "required").unwrap())
        .holds(&[&call("</param>\n")], &[&call("a</parameter>b")]);
}

#[test]
fn a_custom_tool_that_takes_any_text_needs_no_grammar() {
    let prepared = prepare(&Family::Hermes.sample(), &json!({ "type": "text" }), "auto");
    assert_eq!(prepared.unwrap().tokens.grammar, None);
}

#[test]
fn a_grammar_that_cannot_be_enforced_is_refused_with_the_cause() {
    let sample = Family::Hermes.sample();
    let definition = "tools[0].format.definition";
    for (format, param, cause) in [
        (grammar("lark", "start: <[1]>"), definition, "\"<\""),
        (grammar("lark", "start: %json {}"), definition, "%json"),
        (grammar("lark", "start: ~\"a\""), definition, "\"~\""),
        (grammar("lark", "start[lazy]: /a/"), definition, "lazy"),
        (grammar("lark", "start: other"), definition, "not define other"),
        (grammar("lark", ""), definition, "not define start"),
        (grammar("lark", "start: \"é"), definition, "never closed"),
        (grammar("lark", "start: /a/\nstart: /b/"), definition, "twice"),
        (grammar("lark", "%import python.NAME"), definition, "python"),
        (grammar("regex", "a(?=b)"), definition, "look-around"),
        (grammar("regex", "a^b"), definition, "^"),
        (grammar("regex", "(?x)a"), definition, "flags"),
        (grammar("peg", "a"), "tools[0].format.syntax", "lark or regex"),
        (json!({ "type": "grammar" }), definition, "required"),
        (grammar("regex", &"a".repeat(limits::INPUT_GRAMMAR_BYTES + 1)), "tools", "limit"),
    ] {
        let error = prepare(&sample, &format, "auto").err().unwrap();
        assert!(error.param.as_deref() == Some(param) && error.message.contains(cause), "{error}");
    }
}

#[test]
fn a_grammar_that_is_cut_short_or_lacks_a_character_is_read_or_refused() {
    let mut accepted = 0;
    for whole in [LINES, SUMS] {
        for at in 0..whole.len() {
            for text in [whole[..at].to_owned(), format!("{}é{}", &whole[..at], &whole[at + 1..])]
            {
                let tools =
                    [json!({ "type": "custom", "name": "f", "format": grammar("lark", &text) })];
                let body = json!({ "model": "m", "input": "Hi", "tools": tools }).to_string();
                match openai::read_responses(body.as_bytes()) {
                    Ok(_) => accepted += 1,
                    Err(error) => assert_eq!(error.kind.http_status(), 400),
                }
            }
        }
    }
    assert!(accepted > 20, "{accepted}");
}
