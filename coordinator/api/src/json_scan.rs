//! Follows the nesting of JSON text a byte at a time, without judging or keeping it.

#[derive(Clone, Copy, Default)]
pub(crate) struct JsonScan {
    pub depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl JsonScan {
    /// True unless the character is part of a string.
    pub fn push(&mut self, character: char) -> bool {
        if self.in_string {
            self.in_string = self.is_escaped || character != '"';
            self.is_escaped = !self.is_escaped && character == '\\';
            return false;
        }
        match character {
            '"' => self.in_string = true,
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        !self.in_string
    }
}

/// About how many values a text holds, and how deeply they nest.
pub(crate) fn measure(json: &[u8]) -> (usize, usize) {
    let (mut scan, mut values, mut depth) = (JsonScan::default(), 1, 0);
    for &byte in json {
        if scan.push(byte.into()) && matches!(byte, b',' | b'[' | b'{') {
            values += 1;
            depth = depth.max(scan.depth);
        }
    }
    (values, depth)
}
