//! A shader's push constants, read from its own declaration so that the host binds them by name.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    Count,
    ReadOnlyBuffer,
    WritableBuffer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub kind: ParameterKind,
    pub offset: usize,
}

/// The members of the source's push constant block, each of which is a `uint` or a buffer.
pub(crate) fn parameters(source: &str) -> Vec<Parameter> {
    let lines =
        source.lines().skip_while(|line| !line.starts_with("layout(push_constant)")).skip(1);
    let mut all = Vec::new();
    let mut end = 0_usize;
    for line in lines.take_while(|line| !line.starts_with('}')) {
        let declaration = line.split(';').next().unwrap_or_default().trim();
        let Some((type_name, names)) = declaration.split_once(' ') else { continue };
        let (kind, size) = match type_name {
            "uint" => (ParameterKind::Count, 4),
            _ if type_name.starts_with("Out") => (ParameterKind::WritableBuffer, 8),
            _ => (ParameterKind::ReadOnlyBuffer, 8),
        };
        for name in names.split(',') {
            let offset = end.next_multiple_of(size);
            all.push(Parameter { name: name.trim().to_owned(), kind, offset });
            end = offset + size;
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::ParameterKind::*;
    use super::*;

    #[test]
    fn members_get_the_offsets_of_std430() {
        let source = "// A note.\nlayout(push_constant) uniform Parameters {\n    uint rows;\n    \
                      Floats a, b; // Two; of them.\n    OutWords result;\n} p;\nuint other;\n";
        let found: Vec<_> =
            parameters(source).into_iter().map(|p| (p.name, p.kind, p.offset)).collect();
        let expected = [
            ("rows", Count, 0),
            ("a", ReadOnlyBuffer, 8),
            ("b", ReadOnlyBuffer, 16),
            ("result", WritableBuffer, 24),
        ];
        assert_eq!(found, expected.map(|(name, kind, offset)| (name.to_owned(), kind, offset)));
    }
}
