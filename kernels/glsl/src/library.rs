//! The shader sources, and the compiler.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{
    Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target,
    VulkanVersion,
};

use crate::parameters::parameters;
use crate::{Parameter, Shader};

macro_rules! embed {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../shaders/", $path))),)*]
    };
}

const EMBEDDED: &[(&str, &str)] = embed![
    "include/cache.glsl",
    "include/convolve.glsl",
    "include/draw.glsl",
    "include/emit.glsl",
    "include/gelu.glsl",
    "include/head.glsl",
    "include/history.glsl",
    "include/lanes.glsl",
    "include/matrices.glsl",
    "include/matvec.glsl",
    "include/matvec_matrices.glsl",
    "include/matvec_threads.glsl",
    "include/prelude.glsl",
    "include/residual.glsl",
    "include/rope.glsl",
    "include/route.glsl",
    "include/sample.glsl",
    "include/split_matrices.glsl",
    "include/split_threads.glsl",
    "include/weights.glsl",
    "plain/add.comp",
    "plain/affine.comp",
    "plain/attention.comp",
    "plain/convolve.comp",
    "plain/delay.comp",
    "plain/embed.comp",
    "plain/expert_sum.comp",
    "plain/gather.comp",
    "plain/gelu.comp",
    "plain/kv_write.comp",
    "plain/matmul.comp",
    "plain/norm.comp",
    "plain/remember.comp",
    "plain/rope.comp",
    "plain/route.comp",
    "plain/stage.comp",
    "plain/swiglu.comp",
    "sample/count.comp",
    "sample/pick.comp",
    "sample/scan.comp",
    "sample/share.comp",
    "tuned/combine.comp",
    "tuned/convolve_qkv.comp",
    "tuned/decode_split.comp",
    "tuned/flash_attention.comp",
    "tuned/gemm.comp",
    "tuned/group_experts.comp",
    "tuned/matvec.comp",
    "tuned/matvec_residual.comp",
    "tuned/matvec_swiglu.comp",
    "tuned/merge.comp",
    "tuned/pack.comp",
    "tuned/rope_store.comp",
    "tuned/router_mlp.comp",
];

#[derive(Debug, thiserror::Error)]
pub enum ShaderError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: PathBuf, source: std::io::Error },
    #[error("{file} does not compile: {log}")]
    Rejected { file: &'static str, log: String },
}

/// Every source file, by its name without the folder.
#[derive(Clone, Debug)]
pub struct Library {
    files: BTreeMap<&'static str, (String, Vec<Parameter>)>,
}

impl Library {
    /// The built-in sources. Those that `folder` also has, at the same place as in `shaders/`, are
    /// taken from there: a kernel's author can then try a change with no build.
    pub fn new(folder: Option<&Path>) -> Result<Self, ShaderError> {
        let unreadable =
            |path: &Path, source| ShaderError::Unreadable { path: path.into(), source };
        if let Some(folder) = folder {
            folder.read_dir().map_err(|error| unreadable(folder, error))?;
        }
        let mut files = BTreeMap::new();
        for &(path, embedded) in EMBEDDED {
            let text = match folder.map(|folder| folder.join(path)).filter(|path| path.exists()) {
                Some(path) => {
                    std::fs::read_to_string(&path).map_err(|error| unreadable(&path, error))?
                }
                None => embedded.to_owned(),
            };
            let parameters = parameters(&text);
            files.insert(path.rsplit('/').next().unwrap_or(path), (text, parameters));
        }
        Ok(Self { files })
    }

    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.files.values().map(|(text, _)| text.as_str())
    }

    pub fn parameters(&self, shader: &Shader) -> &[Parameter] {
        self.files.get(shader.file).map_or(&[], |(_, parameters)| parameters)
    }

    /// SPIR-V for Vulkan 1.2.
    pub fn compile(&self, shader: &Shader) -> Result<Vec<u32>, ShaderError> {
        let rejected = |log: String| ShaderError::Rejected { file: shader.file, log };
        let compiler =
            Compiler::acquire().ok_or_else(|| rejected("glslang did not start".into()))?;
        let source = ShaderSource::from(shader.preamble());
        let target = Target::Vulkan {
            version: VulkanVersion::Vulkan1_2,
            spirv_version: SpirvVersion::SPIRV1_5,
        };
        let options = CompilerOptions { target, ..CompilerOptions::default() };
        let mut includes = Includes(self);
        let no_defines = None::<&[(&str, Option<&str>)]>;
        ShaderInput::new(&source, ShaderStage::Compute, &options, no_defines, Some(&mut includes))
            .and_then(|input| compiler.create_shader(input)?.compile())
            .map_err(|error| rejected(error.to_string()))
    }
}

struct Includes<'a>(&'a Library);

impl IncludeHandler for Includes<'_> {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        let (text, _) = self.0.files.get(name)?;
        Some(IncludeResult { name: name.to_owned(), data: text.clone() })
    }
}
