//! A conversation's prompt, its grammar, and how its answer is to be read.

use std::sync::Arc;

use lazaret_proto::grammar::Source;

use super::{Circumstances, Draft, TextModel};
use crate::family::Thinking;
use crate::output::CallRules;
use crate::prompt::Template;
use crate::wire::at_most;
use crate::{ApiError, Conversation, ErrorKind, Settings, ToolChoice, grammar, limits};

impl TextModel {
    /// The prompt's tokens, whether or not they fit a context.
    pub fn tokenize_chat(&self, chat: &Conversation, now: u64) -> Result<Vec<u32>, ApiError> {
        let text = self.template_for(chat)?.render(chat, self.encoder.shield(), now)?;
        at_most("messages", text.len(), limits::TOKENIZED_BYTES, "bytes")?;
        self.encode(&text, u32::MAX)
    }

    pub(super) fn draft_chat(
        &self,
        chat: &Conversation,
        settings: &Settings,
        given: Circumstances,
    ) -> Result<Draft, ApiError> {
        let template = self.template_for(chat)?;
        let text = template.render(chat, self.encoder.shield(), given.unix_seconds)?;
        let mut draft = self.draft(self.encode(&text, given.context)?, settings, given.context)?;

        let open = chat.messages.last().filter(|_| chat.is_continued());
        let begun = open.map_or("", |message| &message.content);
        let thinking = template.thought_tags.map_or(Thinking::Off, |tags| tags.after(&text, begun));
        let is_forced = chat.format.is_some() || chat.tools.choice == ToolChoice::Required;
        let answered = template.thought_tags.and_then(|tags| begun.rsplit(tags.close).next());
        let has_begun = !answered.unwrap_or(begun).trim().is_empty();
        if is_forced && has_begun && !matches!(thinking, Thinking::Begun(_)) {
            let problem = "a format or a forced call cannot go on from the assistant's own text";
            return Err(ApiError::invalid("messages", problem));
        }

        let format = template.call_format();
        // A budget that the answer has no room to pass is not worth a mask for every token.
        let room = given.context - draft.tokens.prompt.len() as u32;
        let room = settings.max_tokens.map_or(room, |asked| asked.min(room));
        let room = room.saturating_sub(matches!(thinking, Thinking::MayBegin(_)).into());
        let budget = chat.reasoning_budget.filter(|&budget| budget < room);
        let grammar = grammar::of(chat, format, thinking, budget, &self.encoder)?;
        let tools: Vec<_> = chat.tools.callable().cloned().collect();
        draft.reading.calls = (!tools.is_empty()).then(|| {
            Arc::new(CallRules {
                format,
                tools,
                are_enforced: grammar.as_ref().is_some_and(|grammar| grammar.holds_calls),
                only_at_start: chat.format.is_some(),
                at_most_one: chat.tools.at_most_one_call,
            })
        });
        draft.reading.thinking = thinking;
        draft.reading.is_continued = open.is_some();
        if let Some(grammar) = grammar {
            // Where a grammar ends there is nothing else to draw, even under `ignore_eos`.
            draft.reading.end_tokens.clone_from(&self.end_tokens);
            draft.grammar_param = Some(grammar.param);
            let source = Some(Source::Lark(grammar.lark));
            draft.tokens.grammar = Some(lazaret_proto::Grammar { source });
        }
        Ok(draft)
    }

    fn template_for(&self, chat: &Conversation) -> Result<&Template, ApiError> {
        let for_tools = self.tool_template.as_ref().filter(|_| !chat.tools.offered.is_empty());
        for_tools.unwrap_or(&self.template).as_ref().map_err(|why| {
            ApiError::new(ErrorKind::Unsupported, format!("This model {why}.")).about("model")
        })
    }
}
