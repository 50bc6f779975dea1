//! Makes `~` spell its operands as Python does. minijinja has no hook for that, so a template's
//! `a ~ b` is rewritten as `(a)|string ~ (b)|string`.

use minijinja::machinery::{Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

/// A chain of operators or of `elif`s is a tree as deep as it is long, and trees are walked on the
/// stack. minijinja bounds only other kinds of nesting.
const LONGEST_CHAIN: usize = 400;

pub(super) fn with_python_concatenation(
    source: &str,
    syntax: &SyntaxConfig,
) -> Result<String, Error> {
    check_depth(source, syntax)?;
    // As JSON, the tree can be searched with no case for each kind of statement and expression.
    let tree = serde_json::to_value(parse(source, "chat template", syntax.clone())?)
        .map_err(|error| Error::new(ErrorKind::SyntaxError, error.to_string()))?;
    let (mut insertions, mut nodes) = (Vec::new(), vec![&tree]);
    while let Some(node) = nodes.pop() {
        insertions.extend(operands(node, source).into_iter().flatten().flatten());
        nodes.extend(node.as_array().into_iter().flatten());
        nodes.extend(node.as_object().into_iter().flat_map(|fields| fields.values()));
    }
    insertions.sort_unstable();
    let (mut rewritten, mut done) = (String::new(), 0);
    for (at, text) in insertions {
        rewritten.extend([&source[done..at], text]);
        done = at;
    }
    Ok(rewritten + &source[done..])
}

/// If `node` is a concatenation, what to put where around each operand that may not be a string.
fn operands(node: &Value, source: &str) -> Option<Vec<[(usize, &'static str); 2]>> {
    // An expression is `{"expr": kind, "inner": [fields, span]}`.
    let is_concatenation = |node: &Value| node["inner"][0]["op"] == "Concat";
    let is_string = |node: &Value| is_concatenation(node) || node["inner"][0]["value"].is_string();
    let offset = |node: &Value, end: &str| Some(node["inner"][1][end].as_u64()? as usize);
    if !is_concatenation(node) {
        return None;
    }
    let (left, right) = (&node["inner"][0]["left"], &node["inner"][0]["right"]);
    // An operand's own span leaves out the parentheses around it.
    let after_left = offset(left, "end_offset")?;
    let tilde = after_left + source.get(after_left..)?.find('~')?;
    let spans = [
        (left, offset(node, "start_offset")?, tilde),
        (right, tilde + 1, offset(node, "end_offset")?),
    ];
    let unsure = spans.into_iter().filter(|(operand, ..)| !is_string(operand));
    Some(unsure.map(|(_, start, end)| [(start, "("), (end, ")|string ")]).collect())
}

fn check_depth(source: &str, syntax: &SyntaxConfig) -> Result<(), Error> {
    // The `elif`s of each `if` that is open, and those together with what this tag has so far.
    let (mut branches, mut count, mut is_keyword) = (Vec::new(), 0, false);
    for token in tokenize(source, false, syntax.clone()) {
        let (token, _) = token?;
        match token {
            Token::Ident("if") if is_keyword => branches.push(0),
            Token::Ident("elif") if is_keyword => {
                branches.last_mut().into_iter().for_each(|n| *n += 1)
            }
            Token::Ident("endif") if is_keyword => drop(branches.pop()),
            Token::VariableStart | Token::BlockStart => {
                count = branches.iter().map(|n| n + 1).sum()
            }
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => {}
            _ => count += 1,
        }
        is_keyword = matches!(token, Token::BlockStart);
        if count > LONGEST_CHAIN {
            let why = format!("it has a chain of over {LONGEST_CHAIN} names, operators and elifs");
            return Err(Error::new(ErrorKind::SyntaxError, why));
        }
    }
    Ok(())
}
