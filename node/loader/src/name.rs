//! What clients call a model that has no `--alias`.

use std::path::Path;

/// A hub name as it was typed, a folder's name, or a file's without its shard number and ending.
/// No file is read, so a node can say what it is loading.
pub fn default_name(model: &str) -> String {
    let path = Path::new(model);
    let name = match path.canonicalize() {
        Err(_) => return model.to_owned(),
        Ok(folder) if folder.is_dir() => folder.file_name().map(ToOwned::to_owned),
        // Not the canonical one: in a hub cache, that is a blob named by its hash.
        Ok(_) => path.file_stem().map(ToOwned::to_owned),
    };
    name.map_or(model.to_owned(), |name| without_shard(&name.to_string_lossy()).to_owned())
}

fn without_shard(stem: &str) -> &str {
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
        [count, "of", number, name] if is_number(count) && is_number(number) => name,
        _ => stem,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_named_for_its_file_its_folder_or_its_hub_name() {
        assert_eq!(default_name("Qwen/Qwen3-4B-GGUF:Q4_K_M"), "Qwen/Qwen3-4B-GGUF:Q4_K_M");
        assert_eq!(default_name("src/name.rs"), "name");
        assert_eq!(default_name("src/.."), "loader");
        assert_eq!(without_shard("Qwen3-30B-00001-of-00003"), "Qwen3-30B");
        assert_eq!(without_shard("best-1-of-3"), "best-1-of-3");
    }
}
