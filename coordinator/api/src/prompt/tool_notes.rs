//! Tools for a template that has no place for them: they are written into the messages.

use std::fmt::Write;

use serde_json::json;

use super::python_json::dumps;
use crate::family::{CALL_CLOSE, CALL_OPEN};
use crate::{Message, Role, Tool};

/// Calls take Hermes' form, which is the one that most models have met in training.
pub(super) fn written_into(messages: &[Message], tools: &[Tool]) -> Vec<Message> {
    let mut note = String::from("You can call these functions, given as JSON schemas:\n");
    note.extend(tools.iter().map(|tool| dumps(&tool.function) + "\n"));
    let example = r#"{"name": "the function's name", "arguments": {"a parameter": "its value"}}"#;
    let _ = write!(note, "\nTo call one, write:\n{CALL_OPEN}\n{example}\n{CALL_CLOSE}");
    let rest = match messages {
        [first, rest @ ..] if first.role == Role::System => {
            note = format!("{}\n\n{note}", first.content);
            rest
        }
        all => all,
    };
    let mut written = vec![Message::new(Role::System, note)];
    for message in rest {
        let mut plain = message.clone();
        for call in plain.tool_calls.drain(..) {
            let gap = if plain.content.is_empty() { "" } else { "\n" };
            let call = dumps(&json!({ "name": call.name, "arguments": call.arguments }));
            let _ = write!(plain.content, "{gap}{CALL_OPEN}\n{call}\n{CALL_CLOSE}");
        }
        if plain.role == Role::Tool {
            let result = format!("<tool_response>\n{}\n</tool_response>", plain.content);
            plain = Message::new(Role::User, result);
        }
        // Many templates insist that the user and the assistant take turns.
        match written.last_mut() {
            Some(last) if last.role == Role::User && plain.role == Role::User => {
                last.content.extend(["\n", &plain.content]);
            }
            _ => written.push(plain),
        }
    }
    written
}
