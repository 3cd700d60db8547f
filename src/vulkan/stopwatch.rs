//! Times a submission's steps by the device's own clock.

use std::sync::Arc;
use std::time::Duration;

use ash::vk;

use super::commands::Recorder;
use super::{Device, failed};
use crate::error::{Result, try_filled};

pub struct Stopwatch {
    device: Arc<Device>,
    pool: vk::QueryPool,
    ticks: Vec<u64>,
}

impl Stopwatch {
    /// For up to `steps` in a submission. Not every queue has a clock.
    pub fn new(device: &Arc<Device>, steps: usize) -> Option<Self> {
        let ticks = try_filled(0, steps + 1, "the GPU's clock").ok()?;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(u32::try_from(steps + 1).ok()?);
        // SAFETY: the device is alive, and there is at least one query.
        let create = || unsafe { device.raw.create_query_pool(&info, None) };
        Some(Self {
            pool: (device.facts.clock.0 > 0).then(create)?.ok()?,
            device: Arc::clone(device),
            ticks,
        })
    }

    /// Reads the clock once all earlier commands have ended. The readings of a submission are
    /// numbered from 0 without a gap.
    pub fn read<'a>(&'a self, recorder: &mut Recorder<'_, 'a>, number: usize) {
        if number < self.ticks.len() {
            // SAFETY: the pool is borrowed for `'a`, has that query, and the queue has a clock.
            unsafe { recorder.timestamp(self.pool, number as u32) };
        }
    }

    /// The times between the first `steps + 1` readings of the submission that has just ended.
    pub fn laps(&mut self, steps: usize) -> Result<impl Iterator<Item = Duration>> {
        let (ticks, (bits, period)) = (&mut self.ticks[..=steps], self.device.facts.clock);
        let wide = vk::QueryResultFlags::TYPE_64;
        // SAFETY: the pool has these queries, and without a flag to wait the call cannot block.
        let fetched = unsafe {
            self.device
                .raw
                .get_query_pool_results(self.pool, 0, ticks, wide)
        };
        fetched.map_err(|cause| self.device.fail(failed("vkGetQueryPoolResults")(cause)))?;
        let mask = u64::MAX >> (64 - bits.min(64));
        Ok(ticks.windows(2).map(move |pair| {
            let elapsed = pair[1].wrapping_sub(pair[0]) & mask;
            Duration::from_nanos((elapsed as f64 * f64::from(period)) as u64)
        }))
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        if self.device.is_idle() {
            // SAFETY: no submission is running.
            unsafe { self.device.raw.destroy_query_pool(self.pool, None) };
        }
    }
}
