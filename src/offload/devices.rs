//! Opens devices, checks them, and puts layers on them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cut::{Cut, Cutter};
use super::folder::{Checks, Marker, PipelineFile};
use super::split::Split;
use super::{Attempt, Offloaded, Recipe, choice, race, self_test};
use crate::error::{Error, ErrorKind, Result};
use crate::gpu::{GpuDevice, GpuKind, GpuLayers, GpuOptions, GpuTiles, Placement, VulkanLoader};
use crate::model::Model;
use crate::plan::{Op, Part};
use crate::vulkan::{Device, Gpu, Instance, Settings, Wishes};

/// The Vulkan devices, through the system's loader or the given one. This opens their drivers.
pub fn gpu_devices(loader: Option<VulkanLoader>) -> Result<Vec<GpuDevice>> {
    Instance::new(loader)?.devices()
}

pub(super) fn foresee(recipe: &Recipe, model: &Model, options: &GpuOptions) -> Result<Placement> {
    let devices = match (choice::devices(options)?, options.memory_budget) {
        (Ok((_, devices)), _) => devices,
        (Err(_), Some(budget)) if options.devices.is_empty() => vec![GpuDevice::stand_in(budget)],
        (Err(reason), _) => return Ok(Placement::on_cpu(reason)),
    };
    let cut = Cutter::new(recipe, model, options)?.cut(&devices, usize::MAX)?;
    Ok(cut.placement)
}

pub(super) fn offload(
    recipe: &Recipe,
    model: &Model,
    options: &GpuOptions,
) -> Result<Attempt<Offloaded>> {
    let folder = options.folder.as_deref();
    let _marker = match folder.map(Marker::set).transpose() {
        Ok(marker) => marker,
        Err(cause) => return Ok(Err(cause.to_string())),
    };
    let (instance, devices) = match choice::devices(options)? {
        Ok(found) => found,
        Err(reason) => return Ok(Err(reason)),
    };
    let mut start = Start {
        recipe,
        options,
        instance,
        tiles: choice::tiles(options, &devices)?,
        checks: Checks::load(folder),
    };
    let (cutter, is_auto) = (
        Cutter::new(recipe, model, options)?,
        options.layers == GpuLayers::Auto,
    );
    let (mut most, mut refusal) = (usize::MAX, None::<Error>);
    loop {
        let mut cut = cutter.cut(&devices, most)?;
        if let Some(refusal) = &refusal {
            cut.placement.reason = Some(refusal.to_string());
        }
        let layers = cut.placement.gpu_layers;
        if layers == 0 {
            return Ok(Err(cut.placement.reason.unwrap_or_default()));
        }
        match start.place(cut) {
            Ok(offloaded) => return Ok(Ok(offloaded)),
            Err(cause) if cause.kind() != ErrorKind::OutOfMemory => {
                return Ok(Err(cause.to_string()));
            }
            // A driver may have less than it says.
            Err(cause) if is_auto => (most, refusal) = (layers * 3 / 4, Some(cause)),
            Err(cause) => return Err(cause),
        }
    }
}

/// The name under which it is remembered that a device works only with weights of its own.
const NEEDS_UPLOADS: &str = "needs uploads";

struct Start<'a> {
    recipe: &'a Recipe,
    options: &'a GpuOptions,
    instance: Arc<Instance>,
    tiles: Option<GpuTiles>,
    checks: Checks,
}

impl Start<'_> {
    fn place(&mut self, Cut { placement, parts }: Cut) -> Result<Offloaded> {
        let mut gpus = Vec::new();
        for (share, part) in placement.shares.iter().zip(&parts) {
            let plural = if share.layers == 1 { "" } else { "s" };
            gpus.push(
                self.gpu(&share.device, part)
                    .map_err(|cause| match cause.kind() {
                        ErrorKind::OutOfMemory => cause.about(format!(
                            "{} has no room for {} layer{plural}",
                            share.device, share.layers
                        )),
                        _ => cause.about(&share.device),
                    })?,
            );
        }
        let plan = &self.recipe.plan;
        let legs = gpus.iter().flat_map(Gpu::legs);
        let ops = legs.flat_map(|leg| &plan.ops[leg.ops.clone()]);
        let matrices = ops
            .flat_map(Op::matrices)
            .chain(plan.head.iter().map(|head| &head.matrix));
        // `collect` would first make a list of them all.
        let mut tensors = BTreeSet::new();
        tensors.extend(matrices.filter_map(|matrix| Some(matrix.origin?.tensor)));
        Ok(Offloaded {
            tensors,
            backend: Box::new(Split::new(self.recipe, parts[0].ops.start, gpus)?),
            placement,
        })
    }

    fn gpu(&mut self, about: &GpuDevice, part: &Part) -> Result<Gpu> {
        let (device, pipelines, settings) = self.sound_device(about, part)?;
        let mut raced = Ok(());
        // Whoever names a software device knows that it is slow.
        if self.options.layers == GpuLayers::Auto && about.kind != GpuKind::Software {
            raced = race::run(self.recipe, &device, part, settings, &mut self.checks);
        }
        let gpu = raced.and_then(|()| self.recipe.gpu(&device, part, settings));
        self.checks.save();
        if device.fault().is_none() {
            pipelines.inspect(|file| file.save(&device));
        }
        gpu
    }

    /// Opens the device in ever plainer ways, until one passes the self-test.
    fn sound_device(
        &mut self,
        about: &GpuDevice,
        part: &Part,
    ) -> Result<(Arc<Device>, Option<PipelineFile>, Settings)> {
        let options = self.options;
        let mut wishes = Wishes {
            low_priority: options.low_priority,
            no_imports: false,
        };
        let mut rank = 0;
        loop {
            let device = Device::open(&self.instance, about.index, wishes)?;
            let is_remembered = self.checks.has(&device, NEEDS_UPLOADS);
            if device.imports() && is_remembered {
                wishes.no_imports = true;
                continue;
            }
            let pipelines =
                (options.folder.as_ref()).map(|folder| PipelineFile::load(folder, &device));
            let all_tiles =
                (self.tiles).map_or_else(|| device.promising_tiles(), |tiles| vec![tiles]);
            let settings = Settings {
                tiles: all_tiles[rank],
                submission_cap: options.submission_cap,
            };
            match self_test::run(self.recipe, &device, part, settings, &mut self.checks) {
                Ok(()) => {
                    if wishes.no_imports && !is_remembered {
                        self.checks.add(&device, NEEDS_UPLOADS);
                    }
                    return Ok((device, pipelines, settings));
                }
                Err(cause) if cause.kind() != ErrorKind::Internal || !device.is_idle() => {
                    return Err(cause);
                }
                // Some drivers take read-only pages, and lose the device when a shader reads them.
                Err(cause) if device.imports() && device.fault().is_some() => {
                    log::info!("{about} will not import weights: {cause}");
                    wishes.no_imports = true;
                }
                Err(cause) if rank + 1 == all_tiles.len() => return Err(cause),
                Err(cause) => {
                    log::warn!("{about} will not use its {} tiles: {cause}", settings.tiles);
                    // The tiles may have been all that was wrong.
                    (rank, wishes.no_imports) = (rank + 1, false);
                }
            }
        }
    }
}
