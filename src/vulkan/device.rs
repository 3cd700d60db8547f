//! An open device: its queue, its pipelines, and whether it has failed.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use ash::vk;

use super::abilities::Features;
use super::failed;
use super::instance::{Candidate, Instance};
use super::loader::{self, DEVICE_FUNCTIONS};
use super::pipelines::{Pipelines, shaders_digest};
use crate::error::{Error, Result, error};
use crate::gpu::{GpuDevice, GpuKind, GpuTiles};
use crate::os::lock;

/// A wait is counted in slices, so that time for which the process was suspended costs only one.
const SLICE_NANOSECONDS: u64 = 100_000_000;
const SLICES: u64 = 200;
/// A software device is hundreds of times slower, and does not hang.
const SOFTWARE_SLICES: u64 = 60 * SLICES;

pub(crate) struct Device {
    pub(super) raw: ash::Device,
    pub(super) facts: Candidate,
    pub(super) pipelines: Pipelines,
    queue: Mutex<vk::Queue>,
    fault: OnceLock<Error>,
    /// Set while a submission may be running, and for good if one never ends.
    is_busy: AtomicBool,
    /// Only if weights are best left where they are.
    pub(super) importer: Option<ash::ext::external_memory_host::Device>,
    instance: Arc<Instance>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    pub low_priority: bool,
    pub no_imports: bool,
}

impl Device {
    /// Opens the `index`th of the instance's devices.
    pub fn open(instance: &Arc<Instance>, index: usize, wishes: Wishes) -> Result<Arc<Self>> {
        let Wishes {
            low_priority,
            no_imports,
        } = wishes;
        let facts = instance.candidates()?.into_iter().nth(index);
        let facts = facts.ok_or_else(|| error!(Unsupported, "it has gone"))?;
        if let Some(lack) = &facts.about.lack {
            return Err(error!(Unsupported, "{lack}"));
        }
        let lowered = (facts.abilities.priority.filter(|_| low_priority))
            .and_then(|extension| create(instance, &facts, Some(extension)).ok());
        if low_priority && lowered.is_none() {
            log::warn!("{} has no queue with a low priority", facts.about);
        }
        let raw = lowered.map_or_else(|| create(instance, &facts, None), Ok);
        let raw = raw.map_err(failed("vkCreateDevice"))?;
        // SAFETY: the device is alive.
        let find = |name: &CStr| unsafe {
            instance
                .raw
                .get_device_proc_addr(raw.handle(), name.as_ptr())
        };
        if let Err(error) = loader::require(DEVICE_FUNCTIONS, find) {
            match find(c"vkDestroyDevice") {
                // SAFETY: the function is there, and nothing has been made from the device.
                Some(_) => unsafe { raw.destroy_device(None) },
                None => instance.abandon(),
            }
            return Err(error);
        }
        // Memory of a GPU's own is far quicker than the host's across a bus.
        let imports = facts.abilities.import_alignment.is_some()
            && !no_imports
            && facts.about.kind != GpuKind::Discrete
            && find(c"vkGetMemoryHostPointerPropertiesEXT").is_some();
        let mut device = Self {
            importer: imports
                .then(|| ash::ext::external_memory_host::Device::new(&instance.raw, &raw)),
            // SAFETY: the device was made with this queue.
            queue: Mutex::new(unsafe { raw.get_device_queue(facts.queue_family, 0) }),
            raw,
            facts,
            pipelines: Pipelines::default(),
            fault: OnceLock::new(),
            is_busy: AtomicBool::new(false),
            instance: Arc::clone(instance),
        };
        device.pipelines.make_layouts(&device.raw)?;
        Ok(Arc::new(device))
    }

    pub fn about(&self) -> &GpuDevice {
        &self.facts.about
    }

    pub fn imports(&self) -> bool {
        self.importer.is_some()
    }

    /// It changes with the kind of device, its driver's version and the shaders.
    pub fn fingerprint(&self) -> Vec<u8> {
        [&self.facts.driver[..], &shaders_digest()].concat()
    }

    /// The ways to multiply that should be no slower than the next, from the best.
    pub fn promising_tiles(&self) -> Vec<GpuTiles> {
        let is_promising = |tiles: &GpuTiles| match tiles {
            GpuTiles::Floats => true,
            _ if self.about().kind == GpuKind::Software => false,
            GpuTiles::IntegerDot => self.facts.abilities.accelerates_dot,
            GpuTiles::Matrix => true,
        };
        (self.about().tiles.iter().copied().filter(is_promising)).collect()
    }

    /// The first failure, after which the device is given no more work.
    pub fn fault(&self) -> Option<&Error> {
        self.fault.get()
    }

    /// Takes the device out of use.
    pub fn fail(&self, error: Error) -> Error {
        self.fault.get_or_init(|| error).clone()
    }

    pub(super) fn check(&self) -> Result<()> {
        self.fault().cloned().map_or(Ok(()), Err)
    }

    /// Whether nothing can be running. If something is, what it may use is leaked and not destroyed.
    pub fn is_idle(&self) -> bool {
        !self.is_busy.load(Ordering::Relaxed)
    }

    /// Submits `commands` and waits for them. Any failure is a fault.
    ///
    /// # Safety
    /// Both handles are this device's and are not in use, `fence` is unsignalled, and `commands` is
    /// fully recorded and names only what is alive.
    pub(super) unsafe fn execute(
        &self,
        commands: vk::CommandBuffer,
        fence: vk::Fence,
    ) -> Result<()> {
        let queue = lock(&self.queue);
        self.check()?;
        let (commands, fences) = ([commands], [fence]);
        let submits = [vk::SubmitInfo::default().command_buffers(&commands)];
        // SAFETY: the caller's promises, and the lock gives this thread the queue.
        let submitted = unsafe { self.raw.queue_submit(*queue, &submits, fence) };
        // A submission that finds the device lost still counts as pending until it is waited for.
        if let Err(cause) = submitted
            && cause != vk::Result::ERROR_DEVICE_LOST
        {
            return Err(self.fail(failed("vkQueueSubmit")(cause)));
        }
        self.is_busy.store(true, Ordering::Relaxed);
        let slices = match self.about().kind {
            _ if submitted.is_err() => 1,
            GpuKind::Software => SOFTWARE_SLICES,
            _ => SLICES,
        };
        let waited = (0..slices)
            // SAFETY: the fence is this device's.
            .map(|_| unsafe { self.raw.wait_for_fences(&fences, true, SLICE_NANOSECONDS) })
            .find(|&waited| waited != Err(vk::Result::TIMEOUT));
        // On a lost device, everything counts as finished.
        if matches!(waited, Some(Ok(()) | Err(vk::Result::ERROR_DEVICE_LOST))) {
            self.is_busy.store(false, Ordering::Relaxed);
        }
        let seconds = slices * SLICE_NANOSECONDS / 1_000_000_000;
        let result = match (submitted, waited) {
            (Err(cause), _) => Err(failed("vkQueueSubmit")(cause)),
            (_, None) => Err(error!(Internal, "a submission did not end in {seconds} s")),
            (_, Some(Err(cause))) => Err(failed("vkWaitForFences")(cause)),
            // SAFETY: the fence has signalled, so no submission uses it.
            _ => unsafe { self.raw.reset_fences(&fences) }.map_err(failed("vkResetFences")),
        };
        result.map_err(|error| self.fail(error))
    }
}

/// `priority` is the extension by which to ask for a low one.
fn create(
    instance: &Instance,
    facts: &Candidate,
    priority: Option<&CStr>,
) -> ash::prelude::VkResult<ash::Device> {
    let mut low = vk::DeviceQueueGlobalPriorityCreateInfoKHR::default()
        .global_priority(vk::QueueGlobalPriorityKHR::LOW);
    let mut queues = [vk::DeviceQueueCreateInfo::default()
        .queue_family_index(facts.queue_family)
        .queue_priorities(&[0.5])];
    if priority.is_some() {
        queues[0] = queues[0].push_next(&mut low);
    }
    let abilities = &facts.abilities;
    let extensions = abilities.extensions().into_iter().chain(priority);
    let extensions = Vec::from_iter(extensions.map(CStr::as_ptr));
    let mut features = Features::wanted();
    let mut features = features.chain(abilities.has_dot, abilities.fragments.is_some());
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .push_next(&mut features);
    // SAFETY: `info` asks only for what was offered, and the device will keep the instance alive.
    unsafe { instance.raw.create_device(facts.raw, &info, None) }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.is_idle() {
            return self.instance.abandon();
        }
        // SAFETY: nothing is running, and all else that was made from the device kept it alive.
        unsafe {
            self.pipelines.destroy(&self.raw);
            self.raw.destroy_device(None);
        }
    }
}
