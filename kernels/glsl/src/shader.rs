//! A shader's source file together with the constants that it is compiled for.

use std::collections::BTreeMap;
use std::fmt::Write;

use lazaret_formats::tiles::TileLayout;
use lazaret_formats::{IQ4_VALUES, WeightType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shader {
    pub file: &'static str,
    constants: BTreeMap<&'static str, String>,
}

/// A value that can be written as a GLSL constant.
pub trait Constant {
    fn glsl(&self) -> String;
}

impl Shader {
    pub fn new(file: &'static str) -> Self {
        Self { file, constants: BTreeMap::new() }
    }

    pub fn set(&mut self, name: &'static str, value: impl Constant) {
        self.constants.insert(name, value.glsl());
    }

    /// The text that the compiler is given: the constants, the prelude, and then the file.
    pub(crate) fn preamble(&self) -> String {
        let mut text =
            "#version 460\n#extension GL_GOOGLE_include_directive : require\n".to_owned();
        let mut define = |name: &dyn std::fmt::Display, value: &dyn std::fmt::Display| {
            let _ = writeln!(text, "#define {name} {value}");
        };
        for kind in WeightType::ALL {
            define(&kind, &(kind as usize));
        }
        let words = IQ4_VALUES.as_chunks().0.iter().map(|bytes: &[i8; 4]| {
            format!("{:#x}u", u32::from_le_bytes(bytes.map(|value| value as u8)))
        });
        define(&"IQ4_VALUES", &format!("uvec4({})", words.collect::<Vec<_>>().join(", ")));
        for (name, value) in &self.constants {
            define(name, value);
        }
        text + &format!("#include \"prelude.glsl\"\n#include \"{}\"\n", self.file)
    }
}

impl Constant for usize {
    fn glsl(&self) -> String {
        self.to_string()
    }
}

impl Constant for bool {
    fn glsl(&self) -> String {
        usize::from(*self).glsl()
    }
}

impl Constant for f32 {
    fn glsl(&self) -> String {
        format!("uintBitsToFloat({:#x}u)", self.to_bits())
    }
}

/// The `Format` of `weights.glsl`.
impl Constant for TileLayout {
    fn glsl(&self) -> String {
        let fields = [
            self.blocks,
            self.vectors,
            self.words,
            self.scale_bytes,
            self.group_blocks,
            self.group_bytes,
            // The tiles hold eight-bit codes as signed numbers.
            if self.kind == WeightType::Q8_0 { 0 } else { self.kind.zero_code().into() },
            self.words_at(),
            self.scales_at(),
            self.groups_at(),
            self.bytes(),
        ];
        format!("Format({}, {})", self.kind, fields.map(|field| field.glsl()).join(", "))
    }
}
