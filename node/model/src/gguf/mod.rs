//! GGUF: one file, or shards named `NAME-00001-of-00003.gguf`.

mod card;
mod config;
mod header;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use header::Header;
use lazaret_graph::Tensor;

use crate::architectures::Architecture;
use crate::error::require;
use crate::mapped::Mapped;
use crate::outline::Reading;
use crate::weights::{self, Part, Use, Wanted, Weights};
use crate::{Description, LoadOptions, Model, ModelError, Problem};

#[derive(Default)]
struct Tensors(BTreeMap<String, Tensor>);

pub(crate) fn open(
    path: &Path,
    options: &LoadOptions,
    reading: Reading,
) -> Result<Model, ModelError> {
    let given = Mapped::open(path)?;
    let header = Header::parse(&given.bytes).map_err(|problem| problem.at(path))?;
    let shards = shard_paths(path, &header).map_err(|problem| problem.at(path))?;

    let (mut first, mut files, mut tensors) = (header, vec![given], Tensors::default());
    if shards.is_empty() {
        tensors.take_from(&mut first).map_err(|problem| problem.at(path))?;
    } else {
        files.clear();
    }
    for (index, shard) in shards.iter().enumerate() {
        let file = Mapped::open_shard(shard, index + 1, shards.len())?;
        let mut header = shard_header(&file, index, shards.len()).map_err(|p| p.at(shard))?;
        tensors.take_from(&mut header).map_err(|problem| problem.at(shard))?;
        files.push(file);
        if index == 0 {
            first = header;
        }
    }

    let build = || {
        let stated: String = first.settings.required("general.architecture")?;
        let architecture = Architecture::named(&stated)?;
        let mut config = config::read(&first.settings, architecture, &mut tensors)?;
        if reading == Reading::Shapes {
            config.rope.divisors.fill(1.0);
        }
        let graph = options.graph(architecture, config, &mut tensors)?;
        let card = card::read(&first, architecture.name, graph.vocab, graph.width(graph.residual))?;
        Ok(Model { card, graph, files })
    };
    build().map_err(|problem: Problem| problem.at(path))
}

pub(crate) fn describe(path: &Path) -> Result<Description, ModelError> {
    let given = Mapped::open(path)?;
    let shards = Header::without_tensors(&given.bytes).and_then(|head| shard_paths(path, &head));
    let shards = shards.map_err(|problem| problem.at(path))?;
    let open = |(shard, number): (&PathBuf, _)| Mapped::open_shard(shard, number, shards.len());
    let files = match shards.is_empty() {
        true => vec![given],
        false => shards.iter().zip(1..).map(open).collect::<Result<_, _>>()?,
    };
    let build = || {
        let header = Header::without_tensors(&files[0].bytes)?;
        let architecture: String = header.settings.required("general.architecture")?;
        let size = |name| header.settings.required(&format!("{architecture}.{name}"));
        let vocab = header.strings("tokenizer.ggml.tokens")?.len();
        let card = card::read(&header, &architecture, vocab, size("embedding_length")?)?;
        Ok(Description { card, vocab, trained_context: size("context_length")?, files })
    };
    build().map_err(|problem: Problem| problem.at(path))
}

pub(crate) fn has_header(start: &Bytes) -> bool {
    !matches!(Header::parse(start), Err(Problem::CutOffInHeader { .. }))
}

pub(crate) fn files(path: &Path) -> Result<Vec<PathBuf>, ModelError> {
    let header = Header::without_tensors(&Mapped::open(path)?.bytes);
    let shards = header.and_then(|head| shard_paths(path, &head)).map_err(|p| p.at(path))?;
    Ok(if shards.is_empty() { vec![path.to_owned()] } else { shards })
}

/// Empty for a model of one file.
fn shard_paths(path: &Path, header: &Header) -> Result<Vec<PathBuf>, Problem> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = file_name.strip_suffix(".gguf").unwrap_or(&file_name);
    let count: u16 = header.settings.or("split.count", 1)?;
    if count <= 1 {
        return Ok(Vec::new());
    }
    let suffix = |index: u16| format!("-{:05}-of-{count:05}", u32::from(index) + 1);
    let own_suffix = suffix(header.settings.required("split.no")?);
    let Some(name) = stem.strip_suffix(&own_suffix) else {
        return Err(Problem::Invalid(format!(
            "it is one of {count} shards, which are found by name: end its name in {own_suffix}.gguf"
        )));
    };
    let shard = |index| path.with_file_name(format!("{name}{}.gguf", suffix(index)));
    Ok((0..count).map(shard).collect())
}

fn shard_header(file: &Mapped, index: usize, count: usize) -> Result<Header, Problem> {
    let header = Header::parse(&file.bytes)?;
    let stated: (u16, u16) =
        (header.settings.or("split.no", 0)?, header.settings.or("split.count", 1)?);
    let (stated_index, stated_count) = (usize::from(stated.0), usize::from(stated.1));
    require!(
        (stated_index, stated_count) == (index, count),
        "its header says that it is shard {} of {stated_count}",
        stated_index + 1
    );
    Ok(header)
}

impl Tensors {
    fn take_from(&mut self, header: &mut Header) -> Result<(), Problem> {
        for tensor in header.tensors.drain(..) {
            require!(
                !self.0.contains_key(&tensor.name),
                "the tensor {:?} comes twice",
                tensor.name
            );
            self.0.insert(tensor.name.clone(), tensor);
        }
        Ok(())
    }

    /// Cuts Q, K or V off the top of a matrix that holds them in turn, and gives it with the rest.
    fn first_rows(all: Tensor, rows: usize) -> (Tensor, Option<Tensor>) {
        if all.matrices != 1 || all.rows <= rows {
            return (all, None);
        }
        let mut rest = Tensor { rows: all.rows - rows, ..all.clone() };
        let data = rest.data.split_to(rows * all.row_bytes());
        (Tensor { rows, data, ..all }, Some(rest))
    }

    /// Takes a matrix from a tensor that holds several, if the file has such a one.
    fn take_fused(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem> {
        let gguf = match wanted.part {
            weights::Q | weights::K | weights::V => "attn_qkv",
            weights::EXPERT_GATE | weights::EXPERT_UP => "ffn_gate_up_exps",
            _ => return Ok(None),
        };
        let name = Wanted { part: Part { gguf, ..wanted.part }, ..*wanted }.gguf_name();
        let Some(all) = self.0.remove(&name) else { return Ok(None) };
        let (own, rest) = match wanted.part {
            weights::EXPERT_GATE => (weights::gate_or_up(&all, wanted)?, Some(all)),
            weights::EXPERT_UP => (weights::gate_or_up(&all, wanted)?, None),
            _ => Self::first_rows(all, wanted.shape[1]),
        };
        self.0.extend(rest.map(|rest| (name, rest)));
        Ok(Some(own))
    }
}

impl Weights for Tensors {
    fn take(&mut self, wanted: &Wanted) -> Result<Option<Tensor>, Problem> {
        match self.0.remove(&wanted.gguf_name()) {
            None if wanted.usage == Use::Matrix => self.take_fused(wanted),
            found => Ok(found),
        }
    }

    fn left_over(&self) -> Option<&str> {
        self.0.keys().next().map(String::as_str)
    }
}
