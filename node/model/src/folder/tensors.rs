//! The tensors of `model.safetensors`, or of the shards that its index lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lazaret_graph::{Tensor, WeightType};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use crate::error::require;
use crate::mapped::{self, Mapped};
use crate::outline::Reading;
use crate::weights::{self, Wanted, Weights};
use crate::{ModelError, Problem};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The format's own limit.
pub(crate) const LONGEST_HEADER: u64 = 100_000_000;

pub(super) struct Tensors {
    by_name: BTreeMap<String, Tensor>,
    tied: bool,
    reading: Reading,
    /// It was saved with no head and no `model.` before its names, as embedding models are.
    pub is_bare: bool,
}

pub(super) fn open(
    folder: &Path,
    tied: bool,
    reading: Reading,
) -> Result<(Tensors, Vec<Mapped>), ModelError> {
    let files = match super::optional(folder, SINGLE)? {
        Some(file) => vec![file],
        None => open_shards(folder)?,
    };
    let mut tensors = Tensors { by_name: BTreeMap::new(), tied, reading, is_bare: false };
    for file in &files {
        tensors.read(&file.bytes).map_err(|problem| problem.at(&file.path))?;
    }
    tensors.is_bare = tensors.by_name.contains_key("embed_tokens.weight");
    Ok((tensors, files))
}

pub(super) fn files(folder: &Path) -> Result<Vec<PathBuf>, ModelError> {
    if let Some(single) = super::optional(folder, SINGLE)? {
        return Ok(vec![single.path]);
    }
    let shards = open_shards(folder)?.into_iter().map(|shard| shard.path);
    Ok(shards.chain([folder.join(INDEX)]).collect())
}

fn open_shards(folder: &Path) -> Result<Vec<Mapped>, ModelError> {
    let names = super::with_json(folder, INDEX, |index| {
        let map: BTreeMap<String, String> = index.or("weight_map", BTreeMap::new())?;
        let names: BTreeSet<String> = map.into_values().collect();
        for name in &names {
            let is_plain = Path::new(name).file_name().is_some_and(|last| last == name.as_str());
            let is_plain = is_plain && !name.contains(char::is_control);
            require!(is_plain, "it lists {name:?}, which is no file of its folder");
        }
        Ok(names)
    })?;
    if names.is_empty() {
        return Err(Problem::Missing { what: "file", name: SINGLE.into() }.at(folder));
    }
    let open = |(number, name)| Mapped::open_shard(&folder.join(name), number, names.len());
    (1..).zip(&names).map(open).collect()
}

impl Tensors {
    fn read(&mut self, file: &Bytes) -> Result<(), Problem> {
        let has = file.len() as u64;
        let (length, rest) = file.split_first_chunk().ok_or(Problem::CutOffInHeader { has })?;
        let length = u64::from_le_bytes(*length);
        if length > LONGEST_HEADER {
            let implausible = Problem::Implausible { count: length, what: "bytes" };
            return Err(mapped::stand_in(file).unwrap_or(implausible));
        }
        let header = rest.get(..length as usize).ok_or(Problem::CutOffInHeader { has })?;
        // This checks that shapes match sizes, and that the tensors lie end to end.
        let header: Metadata = serde_json::from_slice(header).map_err(|error| {
            Problem::Invalid(format!("its header is damaged: {}", error.to_string().escape_debug()))
        })?;
        let start = 8 + length as usize;
        let needs = start.saturating_add(header.data_len()) as u64;
        if needs > has {
            return Err(Problem::CutOff { has, needs });
        }

        for (name, info) in header.tensors().into_iter().collect::<BTreeMap<_, _>>() {
            // Old checkpoints store RoPE's frequencies, which transformers ignores too.
            let is_copy = self.tied && name == "lm_head.weight";
            if is_copy || name.ends_with("rotary_emb.inv_freq") {
                continue;
            }
            let kind = match info.dtype {
                Dtype::F32 => WeightType::F32,
                Dtype::F16 => WeightType::F16,
                Dtype::BF16 => WeightType::BF16,
                other => {
                    let supported = ["F32", "F16", "BF16"];
                    return Err(Problem::unsupported(
                        "tensor type",
                        &format!("{other:?}"),
                        supported,
                    ));
                }
            };
            let [matrices, rows, cols] = match *info.shape {
                [cols] => [1, 1, cols],
                [rows, cols] => [1, rows, cols],
                [matrices, rows, cols] => [matrices, rows, cols],
                ref other => {
                    return Err(Problem::Invalid(format!(
                        "the tensor {name:?} has the shape {other:?}"
                    )));
                }
            };
            let data = file.slice(start + info.data_offsets.0..start + info.data_offsets.1);
            self.insert(name.clone(), Tensor { name, kind, matrices, rows, cols, data })?;
        }
        Ok(())
    }

    pub fn insert(&mut self, name: String, tensor: Tensor) -> Result<(), Problem> {
        require!(!self.by_name.contains_key(&name), "the tensor {name:?} comes twice");
        self.by_name.insert(name, tensor);
        Ok(())
    }

    /// Experts that are saved one by one are the only large weights that are copied, and a copy that
    /// does not fit would end with the kernel killing the process.
    pub fn check_room_for_experts(&self) -> Result<(), Problem> {
        let is_one = |tensor: &&Tensor| tensor.name.contains(".experts.") && tensor.matrices == 1;
        let experts = self.by_name.values().filter(is_one);
        let needed = experts.map(|tensor| tensor.data.len() as u64).sum();
        match available_memory().filter(|_| self.reading == Reading::Whole) {
            Some(free) if needed > free => Err(Problem::ExpertsDoNotFit { needed, free }),
            _ => Ok(()),
        }
    }

    pub fn required(&mut self, name: String) -> Result<Tensor, Problem> {
        self.by_name.remove(&name).ok_or(Problem::Missing { what: "tensor", name })
    }

    /// Joins `experts.0.up_proj`, `experts.1.up_proj` and so on into one tensor.
    fn join_experts(&mut self, pattern: &str, experts: usize) -> Result<Tensor, Problem> {
        let first = self.required(pattern.replace('*', "0"))?;
        let mut parts = vec![first.data.clone()];
        for expert in 1..experts {
            let next = self.required(pattern.replace('*', &expert.to_string()))?;
            let form = |t: &Tensor| (t.kind, t.matrices, t.rows, t.cols);
            require!(form(&next) == form(&first), "the tensors {first:?} and {next:?} differ");
            parts.push(next.data);
        }
        let data = match self.reading {
            Reading::Whole => parts.concat().into(),
            // One matrix's bytes then stand for each of them.
            Reading::Shapes => first.data.clone(),
        };
        Ok(Tensor { matrices: first.matrices * experts, data, ..first })
    }

    /// Transformers 5 can save all experts in one tensor, with each one's gate above its up.
    fn fused_experts(&mut self, prefix: &str, wanted: &Wanted) -> Result<Tensor, Problem> {
        if wanted.part == weights::EXPERT_DOWN {
            return self.required(format!("{prefix}down_proj"));
        }
        let both = self.required(format!("{prefix}gate_up_proj"))?;
        let tensor = weights::gate_or_up(&both, wanted)?;
        if wanted.part == weights::EXPERT_GATE {
            self.by_name.insert(both.name.clone(), both);
        }
        Ok(tensor)
    }
}

impl Weights for Tensors {
    fn take(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem> {
        let name = self.name(wanted);
        match name.split_once('*') {
            Some((prefix, _)) if self.by_name.contains_key(&format!("{prefix}down_proj")) => {
                self.fused_experts(prefix, wanted).map(Some)
            }
            Some(_) => self.join_experts(&name, wanted.shape[0]).map(Some),
            None if wanted.part == weights::OUTPUT && !self.tied && !self.is_bare => {
                self.required(name).map(Some)
            }
            None => Ok(self.by_name.remove(&name)),
        }
    }

    fn name(&self, wanted: &Wanted) -> String {
        let name = wanted.transformers_name();
        name.strip_prefix("model.").filter(|_| self.is_bare).unwrap_or(&name).to_owned()
    }

    fn left_over(&self) -> Option<&str> {
        self.by_name.keys().next().map(String::as_str)
    }
}

fn available_memory() -> Option<u64> {
    let report = fs::read_to_string("/proc/meminfo").ok()?;
    let line = report.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}
