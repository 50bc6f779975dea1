//! A client's regular expression, rewritten to match the same text inside a JSON string.
//!
//! Classes are passed on as they were written. Working out their members can take minutes, and only
//! the engine can put a limit on that.

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{AssertionKind, Ast, Flag, Flags, GroupKind};
use regex_syntax::hir::{Class, HirKind};
use serde_json::Value;

/// The characters that JSON escapes.
const ESCAPED: &str = r#"\x00-\x1f"\\"#;

/// Two expressions in llguidance's Lark, slashes included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    pub bare: String,
    pub in_json: String,
}

struct Rewriter<'a> {
    source: &'a str,
    dot_takes_newline: bool,
    pattern: Pattern,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        let ast = Parser::new().parse(source).map_err(|error| error.kind().to_string())?;
        let pattern = Self { bare: String::new(), in_json: String::new() };
        let mut rewriter = Rewriter { source, dot_takes_newline: false, pattern };
        rewriter.both("/(?:");
        rewriter.write(&ast, true, true)?;
        rewriter.both(")/");
        Ok(rewriter.pattern)
    }
}

impl<'a> Rewriter<'a> {
    /// `is_first` and `is_last` say whether an anchor there would always hold.
    fn write(&mut self, ast: &Ast, is_first: bool, is_last: bool) -> Result<(), String> {
        match ast {
            Ast::Empty(_) => {}
            Ast::Flags(set) => {
                let flags = self.take(&set.flags)?;
                self.both(&format!("(?{flags})"));
            }
            Ast::Assertion(anchor) => match anchor.kind {
                AssertionKind::StartLine | AssertionKind::StartText if is_first => {}
                AssertionKind::EndLine | AssertionKind::EndText if is_last => {}
                _ => return Err(format!("{} cannot be enforced there", self.text(ast))),
            },
            Ast::Literal(literal) => {
                let bare = spelt(literal.c);
                self.pattern.bare += &bare;
                self.pattern.in_json += &escape_of(literal.c).unwrap_or(bare);
            }
            Ast::Dot(_) => self.class(if self.dot_takes_newline { r"[\s\S]" } else { r"[^\n]" })?,
            Ast::ClassUnicode(_) | Ast::ClassPerl(_) | Ast::ClassBracketed(_) => {
                self.class(self.text(ast))?;
            }
            Ast::Repetition(repeated) => {
                self.write(&repeated.ast, false, false)?;
                let span = repeated.op.span;
                self.both(&self.source[span.start.offset..span.end.offset]);
            }
            Ast::Group(group) => {
                let outer = self.dot_takes_newline;
                let flags = match &group.kind {
                    GroupKind::NonCapturing(flags) => self.take(flags)?,
                    _ => "",
                };
                self.both(&format!("(?{flags}:"));
                self.write(&group.ast, is_first, is_last)?;
                self.both(")");
                self.dot_takes_newline = outer;
            }
            Ast::Alternation(choice) => {
                for (index, branch) in choice.asts.iter().enumerate() {
                    self.both(if index > 0 { "|" } else { "" });
                    self.write(branch, is_first, is_last)?;
                }
            }
            Ast::Concat(row) => {
                let first = row.asts.iter().position(|part| !matches!(part, Ast::Flags(_)));
                for (index, part) in row.asts.iter().enumerate() {
                    let is_last = is_last && index + 1 == row.asts.len();
                    self.write(part, is_first && Some(index) == first, is_last)?;
                }
            }
        }
        Ok(())
    }

    fn class(&mut self, class: &str) -> Result<(), String> {
        // None of these has a case, so the flags make no difference to them.
        let escaped = regex_syntax::parse(&format!("[{class}&&[{ESCAPED}]]"))
            .map_err(|_| format!("{class} is not a class of characters"))?;
        let members: Vec<char> = match escaped.kind() {
            HirKind::Literal(one) => one.0.iter().copied().map(char::from).collect(),
            HirKind::Class(Class::Unicode(many)) => {
                many.iter().flat_map(|range| range.start()..=range.end()).collect()
            }
            _ => Vec::new(),
        };
        let escapes = members.into_iter().filter_map(escape_of).map(|escape| format!("|{escape}"));
        // In Lark a bare slash would end the expression.
        let class = with_escapes(class, |after| format!("\\{after}"), r"\/");
        self.pattern.bare += &class;
        self.pattern.in_json +=
            &format!("(?:[{class}--[{ESCAPED}]]{})", String::from_iter(escapes));
        Ok(())
    }

    fn take(&mut self, flags: &Flags) -> Result<&'a str, String> {
        let text = &self.source[flags.span.start.offset..flags.span.end.offset];
        if !text.chars().all(|flag| "-imsU".contains(flag)) {
            return Err(format!("of the flags {text:?}, only i, m and s can be enforced"));
        }
        if let Some(is_on) = flags.flag_state(Flag::DotMatchesNewLine) {
            self.dot_takes_newline = is_on;
        }
        Ok(text)
    }

    fn text(&self, ast: &Ast) -> &'a str {
        &self.source[ast.span().start.offset..ast.span().end.offset]
    }

    fn both(&mut self, text: &str) {
        self.pattern.bare += text;
        self.pattern.in_json += text;
    }
}

/// Replaces each backslash with the character after it, and each slash that follows no backslash.
pub(super) fn with_escapes(text: &str, escape: impl Fn(char) -> String, slash: &str) -> String {
    let (mut out, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => out.extend(characters.next().map(&escape)),
            '/' => out += slash,
            _ => out.push(character),
        }
    }
    out
}

fn spelt(character: char) -> String {
    match character.is_ascii_alphanumeric() {
        true => character.into(),
        false => format!("\\x{{{:x}}}", u32::from(character)),
    }
}

/// What matches the character's escape in JSON, if it has one. `\N` is no escape, whatever the flags.
fn escape_of(character: char) -> Option<String> {
    let json = Value::from(character.to_string()).to_string();
    let rest = json.strip_prefix("\"\\")?.strip_suffix('"')?;
    Some(format!(r"(?-i:\\{})", rest.replace('\\', r"\\")))
}
