//! Checks what the operator has written before it becomes a record.

use lazaret_fleet::flags::{Author, Engine, Selector, Sighting};
use lazaret_registry::{BackendKind, FlagError, Flags};

use super::FlagsError;

const LONGEST_SUBSTRING: usize = 128;
const LONGEST_REMARK: usize = 1000;

/// A kernel is known from this build's registry, or from a node, whose build may be newer.
pub(in crate::nodes) fn check_subject(
    kernel: &str,
    selector: &Selector,
    sightings: &[Sighting],
) -> Result<(), FlagsError> {
    selector.check()?;
    if selector.engine == Some(Engine::LlamaServer) {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let is_sound =
            (1..=LONGEST_SUBSTRING).contains(&kernel.len()) && kernel.bytes().all(allowed);
        let why =
            "part of a llama-server kernel's name is 1 to 128 letters, digits and any of \"_-.\"";
        return is_sound.then_some(()).ok_or_else(|| FlagsError::Invalid(why.into()));
    }
    match Flags::default().set(kernel, false) {
        Err(FlagError::Unknown { .. })
            if sightings.iter().any(|it| it.kernels.contains_key(kernel)) =>
        {
            Ok(())
        }
        Err(FlagError::Plain(name)) => {
            let summary = BackendKind::Cpu.variant(name).map_or("", |variant| variant.summary);
            Err(FlagsError::Invalid(format!(
                "{name} is a plain kernel, which is always on: without it an operation would have \
                 no kernel ({summary})"
            )))
        }
        checked => Ok(checked?),
    }
}

pub(in crate::nodes) fn check_author(Author { who, why }: &Author) -> Result<(), FlagsError> {
    [who, why].into_iter().try_for_each(|text| check_remark(text))
}

pub(super) fn check_remark(text: &str) -> Result<(), FlagsError> {
    let why = "a reason or a name is one line of at most 1,000 bytes: shorten it";
    let is_sound = text.len() <= LONGEST_REMARK && !text.contains(char::is_control);
    is_sound.then_some(()).ok_or_else(|| FlagsError::Invalid(why.into()))
}
