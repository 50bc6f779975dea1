//! A message, whole or as the events that build it block by block.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{error_body, signature};
use crate::wire::{Block, BlockKind, Blocks, json_bytes, write_event};
use crate::{ApiError, Event, FinishReason, Header, Reply, Usage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessagesReply {
    streamed: bool,
    omits_thinking: bool,
    blocks: Blocks,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct AnthropicMessage<'a> {
    id: String,
    r#type: &'static str,
    role: &'static str,
    model: &'a str,
    content: Vec<OutputBlock<'a>>,
    #[serde(flatten)]
    stop: Stop<'a>,
    usage: AnthropicUsage,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum OutputBlock<'a> {
    Thinking { thinking: &'a str, signature: String },
    Text { text: &'a str },
    ToolUse { id: String, name: &'a str, input: Map<String, Value> },
}

#[derive(Serialize, JsonSchema)]
struct Stop<'a> {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct AnthropicUsage {
    /// Those that did not come from the cache.
    input_tokens: u32,
    cache_read_input_tokens: u32,
    cache_creation_input_tokens: u32,
    output_tokens: u32,
}

impl Reply for MessagesReply {
    fn is_streamed(&self) -> bool {
        self.streamed
    }

    fn begin_stream(&mut self, header: &Header, out: &mut Vec<u8>) {
        write_event("message_start", &json!({ "message": self.message(header) }), out);
    }

    fn stream_event(&mut self, header: &Header, event: &Event, out: &mut Vec<u8>) {
        let count = self.blocks.list.len();
        if self.blocks.open(event) {
            self.close(count, header, out);
            let block = OutputBlock::new(header, &self.blocks.list[count]);
            write_event(
                "content_block_start",
                &json!({ "index": count, "content_block": block }),
                out,
            );
        }
        let is_shown = !(self.omits_thinking && matches!(event, Event::Reasoning { .. }));
        if let Some(text) = self.blocks.add(event).filter(|_| is_shown) {
            let index = self.blocks.list.len() - 1;
            let delta = match self.blocks.list[index].kind {
                BlockKind::Reasoning => json!({ "type": "thinking_delta", "thinking": text }),
                BlockKind::Text => json!({ "type": "text_delta", "text": text }),
                BlockKind::Call { .. } => {
                    json!({ "type": "input_json_delta", "partial_json": text })
                }
            };
            write_event("content_block_delta", &json!({ "index": index, "delta": delta }), out);
        }
        if let Event::End(usage) = event {
            self.close(count, header, out);
            let fields = json!({ "delta": self.stop(), "usage": AnthropicUsage::from(*usage) });
            write_event("message_delta", &fields, out);
            write_event("message_stop", &json!({}), out);
        }
    }

    fn stream_error(&mut self, _: &Header, error: &ApiError, out: &mut Vec<u8>) {
        write_event("error", &json!({ "error": error_body(error)["error"] }), out);
    }

    fn whole(mut self, header: &Header, events: &[Event]) -> Vec<u8> {
        events.iter().for_each(|event| self.blocks.push(event));
        json_bytes(&self.message(header))
    }
}

impl MessagesReply {
    pub(super) fn new(streamed: bool, omits_thinking: bool) -> Self {
        Self { streamed, omits_thinking, blocks: Blocks::default() }
    }

    fn finished<'a>(&self, header: &Header, block: &'a Block) -> OutputBlock<'a> {
        match block.kind {
            BlockKind::Reasoning if self.omits_thinking => {
                OutputBlock::Thinking { thinking: "", signature: signature::holding(&block.text) }
            }
            // Clients drop thinking that has no signature.
            BlockKind::Reasoning => {
                OutputBlock::Thinking { thinking: &block.text, signature: header.id.clone() }
            }
            _ => OutputBlock::new(header, block),
        }
    }

    /// Ends the last of the first `count` blocks.
    fn close(&self, count: usize, header: &Header, out: &mut Vec<u8>) {
        let Some(index) = count.checked_sub(1) else { return };
        if let OutputBlock::Thinking { signature, .. } =
            self.finished(header, &self.blocks.list[index])
        {
            let delta = json!({ "type": "signature_delta", "signature": signature });
            write_event("content_block_delta", &json!({ "index": index, "delta": delta }), out);
        }
        write_event("content_block_stop", &json!({ "index": index }), out);
    }

    fn stop(&self) -> Stop<'_> {
        let (stop_reason, stop_sequence) = match &self.blocks.reason {
            None => (None, None),
            Some(FinishReason::EndToken) => (Some("end_turn"), None),
            Some(FinishReason::ToolCalls) => (Some("tool_use"), None),
            Some(FinishReason::Length) => (Some("max_tokens"), None),
            Some(FinishReason::StopString(text)) => (Some("stop_sequence"), Some(text.as_str())),
        };
        Stop { stop_reason, stop_sequence }
    }

    fn message<'a>(&'a self, header: &'a Header) -> AnthropicMessage<'a> {
        let at_first = Usage { prompt_tokens: header.prompt_tokens, ..Usage::default() };
        AnthropicMessage {
            id: format!("msg_{}", header.id),
            r#type: "message",
            role: "assistant",
            model: &header.model,
            content: self.blocks.list.iter().map(|block| self.finished(header, block)).collect(),
            stop: self.stop(),
            usage: self.blocks.usage.unwrap_or(at_first).into(),
        }
    }
}

impl<'a> OutputBlock<'a> {
    fn new(header: &Header, Block { kind, text }: &'a Block) -> Self {
        match kind {
            BlockKind::Reasoning => Self::Thinking { thinking: text, signature: String::new() },
            BlockKind::Text => Self::Text { text },
            BlockKind::Call { index, name } => Self::ToolUse {
                id: header.call_id("toolu", 0, *index),
                name,
                // The format has no way to show arguments that were cut short.
                input: serde_json::from_str(text).unwrap_or_default(),
            },
        }
    }
}

impl From<Usage> for AnthropicUsage {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.prompt_tokens - usage.cached_tokens,
            cache_read_input_tokens: usage.cached_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: usage.completion_tokens,
        }
    }
}
