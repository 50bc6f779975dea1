//! Builds programs when they are first wanted, and keeps them and their pipelines.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lazaret_backend::Fault;
use lazaret_shaders::Shader;
use rayon::prelude::*;

use crate::api::{Device, Pipeline};
use crate::dispatch::{Dispatch, barriers};
use crate::lower::{Context, Part, lower};
use crate::program::{Command, Program};

pub(crate) struct Programs {
    device: Arc<Device>,
    programs: HashMap<Part, Program>,
    pipelines: HashMap<Shader, Arc<Pipeline>>,
}

impl Programs {
    pub(crate) fn new(device: &Arc<Device>) -> Self {
        Self { device: device.clone(), programs: HashMap::new(), pipelines: HashMap::new() }
    }

    /// For a new plan. The pipelines stay, since most will serve again.
    pub(crate) fn forget_programs(&mut self) {
        self.programs.clear();
    }

    /// The programs of `parts`. Any shaders that they lack are compiled side by side.
    pub(crate) fn get(&mut self, context: Context, parts: &[Part]) -> Result<Vec<Program>, Fault> {
        let missing = parts.iter().filter(|part| !self.programs.contains_key(part));
        let lowered: Vec<(Part, Vec<Dispatch>)> =
            missing.map(|&part| Ok((part, lower(context, part)?))).collect::<Result<_, Fault>>()?;
        let shaders: HashSet<&Shader> = (lowered.iter())
            .flat_map(|(_, dispatches)| dispatches.iter().map(|dispatch| &dispatch.shader))
            .filter(|shader| !self.pipelines.contains_key(shader))
            .collect();
        let target = context.target;
        let compile = |shader: &Shader| {
            let spirv =
                target.library.compile(shader).map_err(|error| Fault::Kernel(error.to_string()))?;
            let pipeline =
                Pipeline::new(&self.device, shader.file, &spirv, target.capabilities.subgroup)?;
            Ok((shader.clone(), Arc::new(pipeline)))
        };
        let compiled: Vec<_> =
            shaders.into_par_iter().map(compile).collect::<Result<_, Fault>>()?;
        self.pipelines.extend(compiled);

        for (part, dispatches) in lowered {
            let commands =
                barriers(&dispatches).into_iter().zip(dispatches).map(|(barrier, dispatch)| {
                    let pipeline = self.pipelines[&dispatch.shader].clone();
                    Command::new(dispatch, barrier, pipeline, &target.library)
                });
            self.programs.insert(part, commands.collect::<Result<_, _>>()?);
        }
        Ok(parts.iter().map(|part| self.programs[part].clone()).collect())
    }
}
