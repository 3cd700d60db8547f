//! The shaders, and a pipeline for each set of constants that one is used with.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use ash::vk;
use twox_hash::XxHash3_128;

use super::descriptors::BINDINGS;
use super::failed;
use crate::error::Result;
use crate::os::lock;

/// The 128 bytes that every device takes.
pub const PUSH_WORDS: usize = 32;

macro_rules! shaders {
    ($($name:ident = $file:literal,)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Shader {
            $($name,)*
        }

        impl Shader {
            const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => $file,)* }
            }

            fn spirv(self) -> &'static [u8] {
                match self { $(Self::$name => include_bytes!(concat!("spirv/", $file, ".spv")),)* }
            }
        }
    };
}

shaders! {
    Attend = "attend",
    Convolve = "convolve",
    Copy = "copy",
    DeltaRule = "delta_rule",
    Elementwise = "elementwise",
    Keep = "keep",
    List = "list",
    Merge = "merge",
    Mix = "mix",
    Norm = "norm",
    Rope = "rope",
    Round = "round",
    Route = "route",
    Store = "store",
    Stream = "stream",
    Tile = "tile",
    TileDot = "tile_dot",
    TileMatrix = "tile_matrix",
}

pub fn shaders_digest() -> [u8; 16] {
    let digests = (Shader::ALL.iter()).map(|shader| XxHash3_128::oneshot(shader.spirv()));
    digests.fold(0, |all, own| all ^ own).to_le_bytes()
}

/// Every shader has the same layout: some storage buffers and some push constants.
#[derive(Default)]
pub struct Pipelines {
    pub set_layout: vk::DescriptorSetLayout,
    pub layout: vk::PipelineLayout,
    pub cache: OnceLock<vk::PipelineCache>,
    made: Mutex<HashMap<(Shader, Vec<u32>), vk::Pipeline>>,
}

impl Pipelines {
    pub fn make_layouts(&mut self, device: &ash::Device) -> Result<()> {
        let binding = |index| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(index)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        };
        let bindings: Vec<_> = (0..BINDINGS).map(binding).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: the device was checked to allow this many bindings.
        let set_layout = unsafe { device.create_descriptor_set_layout(&info, None) };
        self.set_layout = set_layout.map_err(failed("vkCreateDescriptorSetLayout"))?;

        let sets = [self.set_layout];
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(4 * PUSH_WORDS as u32)];
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(&sets)
            .push_constant_ranges(&ranges);
        // SAFETY: the set's layout is alive, and the range is within every device's limit.
        let layout = unsafe { device.create_pipeline_layout(&info, None) };
        self.layout = layout.map_err(failed("vkCreatePipelineLayout"))?;
        Ok(())
    }

    /// `constants` are the shader's specialization constants, from number 0. The pipeline lasts as
    /// long as `device`, which made the layouts.
    pub fn get(
        &self,
        device: &ash::Device,
        shader: Shader,
        constants: &[u32],
    ) -> Result<vk::Pipeline> {
        let mut made = lock(&self.made);
        let key = (shader, constants.to_vec());
        if let Some(&pipeline) = made.get(&key) {
            return Ok(pipeline);
        }
        let pipeline = self.make(device, shader, constants);
        let pipeline =
            pipeline.map_err(|error| error.about(format!("the {} shader", shader.name())))?;
        made.insert(key, pipeline);
        Ok(pipeline)
    }

    fn make(
        &self,
        device: &ash::Device,
        shader: Shader,
        constants: &[u32],
    ) -> Result<vk::Pipeline> {
        let words = shader.spirv().as_chunks().0.iter();
        let code: Vec<_> = words.map(|&word| u32::from_le_bytes(word)).collect();
        let info = vk::ShaderModuleCreateInfo::default().code(&code);
        // SAFETY: `scripts/shaders` validates the code for Vulkan 1.1, and a shader that needs more is
        // used only on a device that has it.
        let module = unsafe { device.create_shader_module(&info, None) };
        let module = module.map_err(failed("vkCreateShaderModule"))?;

        let entry = |id| vk::SpecializationMapEntry {
            constant_id: id,
            offset: 4 * id,
            size: 4,
        };
        let entries: Vec<_> = (0..constants.len() as u32).map(entry).collect();
        let specialization = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(constants));
        let flags = match shader {
            Shader::TileMatrix => vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS,
            _ => Default::default(),
        };
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .flags(flags)
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main")
            .specialization_info(&specialization);
        let infos = [vk::ComputePipelineCreateInfo::default()
            .stage(stage)
            .layout(self.layout)];
        let cache = self.cache.get().copied().unwrap_or_default();
        // SAFETY: the module, the layout and any cache are alive, and a pipeline does not need its module.
        let pipelines = unsafe {
            let pipelines = device.create_compute_pipelines(cache, &infos, None);
            device.destroy_shader_module(module, None);
            pipelines
        };
        // Some drivers give no pipeline and no error.
        let pipeline = pipelines.map_err(|(_, cause)| cause).and_then(|pipelines| {
            let real = pipelines
                .into_iter()
                .find(|&made| made != vk::Pipeline::null());
            real.ok_or(vk::Result::ERROR_UNKNOWN)
        });
        pipeline.map_err(failed("vkCreateComputePipelines"))
    }

    /// # Safety
    /// `device` made all of these, and none is used again.
    pub unsafe fn destroy(&mut self, device: &ash::Device) {
        let made = self.made.get_mut().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise. Destroying a null handle does nothing.
        unsafe {
            for (_, pipeline) in made.drain() {
                device.destroy_pipeline(pipeline, None);
            }
            device.destroy_pipeline_cache(self.cache.take().unwrap_or_default(), None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}
