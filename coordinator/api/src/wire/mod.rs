//! What the dialects share in reading bodies and writing replies.

mod blocks;
mod fields;
mod sampling;

use serde::Serialize;

pub(crate) use self::blocks::{Block, BlockKind, Blocks};
pub(crate) use self::fields::*;
pub(crate) use self::sampling::{SamplingFields, read_stop};

pub(crate) fn json_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    write_json(value, &mut out);
    out
}

/// A server-sent event with no name.
pub(crate) fn write_data(value: &impl Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(b"data: ");
    write_json(value, out);
    out.extend_from_slice(b"\n\n");
}

/// A server-sent event whose name is also its data's `type`. `fields` is an object.
pub(crate) fn write_event(name: &str, fields: &serde_json::Value, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Typed<'a> {
        r#type: &'a str,
        #[serde(flatten)]
        fields: &'a serde_json::Value,
    }
    out.extend([b"event: ", name.as_bytes(), b"\n"].concat());
    write_data(&Typed { r#type: name, fields }, out);
}

fn write_json(value: &impl Serialize, out: &mut Vec<u8>) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok(), "every key is a string, and a Vec takes any write");
}
