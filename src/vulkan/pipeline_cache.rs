//! A device's compiled pipelines, as bytes that a later launch can start from.
//!
//! They follow a checksum of themselves and of the driver's identity, because some drivers crash on
//! data that is damaged or that another version wrote.

use ash::vk;
use twox_hash::XxHash3_128;

use super::Device;
use crate::error::try_with_capacity;

impl Device {
    /// Keeps the pipelines that are made from now on. `earlier` is what [`Self::kept_pipelines`]
    /// once gave, and is ignored if it is anything else.
    pub fn keep_pipelines(&self, earlier: &[u8]) {
        let sound =
            (earlier.split_first_chunk()).filter(|(found, data)| **found == self.checksum(data));
        let info = vk::PipelineCacheCreateInfo::default()
            .initial_data(sound.map_or(&[], |(_, data)| data));
        // SAFETY: by the checksum, any data is what this driver gave.
        let create = || unsafe { self.raw.create_pipeline_cache(&info, None) };
        self.pipelines
            .cache
            .get_or_init(|| create().unwrap_or_default());
    }

    pub fn kept_pipelines(&self) -> Option<Vec<u8>> {
        let cache = *self
            .pipelines
            .cache
            .get()
            .filter(|&&cache| cache != vk::PipelineCache::null())?;
        // SAFETY: the cache is this device's.
        let data = unsafe { self.raw.get_pipeline_cache_data(cache) }.ok()?;
        let mut kept = try_with_capacity(16 + data.len(), "the pipelines").ok()?;
        kept.extend(self.checksum(&data));
        kept.extend(data);
        Some(kept)
    }

    fn checksum(&self, data: &[u8]) -> [u8; 16] {
        (XxHash3_128::oneshot(&self.facts.driver) ^ XxHash3_128::oneshot(data)).to_le_bytes()
    }
}
