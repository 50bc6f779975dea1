//! Recording, submitting and waiting.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use ash::vk;
use ash::vk::{AccessFlags as Access, PipelineStageFlags as Stages};
use lazaret_backend::Fault;

use super::{Buffer, Device, PUSH_BYTES, Pipeline, fault};

/// How long a pool that is dropped waits for its work.
const PARTING_WAIT: Duration = Duration::from_secs(10);

/// Command buffers, and the fence of the last that were submitted. It is dropped before the buffers
/// and pipelines that they use, and waits for them.
pub(crate) struct CommandPool {
    device: Arc<Device>,
    raw: vk::CommandPool,
    fence: vk::Fence,
    recorded: Vec<vk::CommandBuffer>,
    pending: bool,
}

/// A recording, good until its pool is cleared.
#[derive(Clone, Copy)]
pub(crate) struct Commands(vk::CommandBuffer);

pub(crate) struct Recorder<'a> {
    device: &'a Device,
    raw: vk::CommandBuffer,
}

impl CommandPool {
    pub(crate) fn new(device: &Arc<Device>) -> Result<Self, Fault> {
        let (raw, fence) = Default::default();
        let mut pool =
            Self { device: device.clone(), raw, fence, recorded: Vec::new(), pending: false };
        let info =
            vk::CommandPoolCreateInfo::default().queue_family_index(device.physical.queue_family);
        // SAFETY: the device is alive. `Drop` accepts null handles.
        unsafe {
            pool.raw = device
                .raw
                .create_command_pool(&info, None)
                .map_err(fault("vkCreateCommandPool"))?;
            pool.fence = device
                .raw
                .create_fence(&Default::default(), None)
                .map_err(fault("vkCreateFence"))?;
        }
        Ok(pool)
    }

    pub(crate) fn record(&mut self, write: impl FnOnce(&mut Recorder)) -> Result<Commands, Fault> {
        let api = &self.device.raw;
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(self.raw).command_buffer_count(1);
        // SAFETY: `&mut self` keeps other threads from the pool.
        unsafe {
            let raw =
                api.allocate_command_buffers(&info).map_err(fault("vkAllocateCommandBuffers"))?[0];
            self.recorded.push(raw);
            api.begin_command_buffer(raw, &Default::default())
                .map_err(fault("vkBeginCommandBuffer"))?;
            write(&mut Recorder { device: &self.device, raw });
            api.end_command_buffer(raw).map_err(fault("vkEndCommandBuffer"))?;
            Ok(Commands(raw))
        }
    }

    /// Frees every recording. Nothing may be pending.
    pub(crate) fn clear(&mut self) {
        debug_assert!(!self.pending);
        if !self.recorded.is_empty() {
            // SAFETY: they came from this pool and are not pending.
            unsafe { self.device.raw.free_command_buffers(self.raw, &self.recorded) };
        }
        self.recorded.clear();
    }

    /// Submits each piece on its own, since a driver's watchdog times submissions.
    pub(crate) fn submit(&mut self, pieces: &[Commands]) -> Result<(), Fault> {
        let queue = self.device.queue.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, piece) in pieces.iter().enumerate() {
            let fence = if index + 1 == pieces.len() { self.fence } else { vk::Fence::null() };
            let info = [vk::SubmitInfo::default().command_buffers(std::slice::from_ref(&piece.0))];
            // SAFETY: the queue is locked, and `wait` has reset the fence.
            unsafe { self.device.raw.queue_submit(*queue, &info, fence) }
                .inspect_err(|_| self.device.abandon())
                .map_err(|result| self.device.fault("vkQueueSubmit", result))?;
            self.pending = true;
        }
        Ok(())
    }

    /// Waits for what was last submitted.
    pub(crate) fn wait(&mut self, limit: Duration) -> Result<(), Fault> {
        if !std::mem::take(&mut self.pending) {
            return Ok(());
        }
        let api = &self.device.raw;
        let nanoseconds = u64::try_from(limit.as_nanos()).unwrap_or(u64::MAX);
        // SAFETY: the fence is this pool's, and is reset only once it has been signalled.
        let waited = unsafe {
            api.wait_for_fences(&[self.fence], true, nanoseconds)
                .and_then(|()| api.reset_fences(&[self.fence]))
        };
        waited.inspect_err(|_| self.device.abandon()).map_err(|result| match result {
            vk::Result::TIMEOUT => Fault::Hang(limit),
            _ => self.device.fault("vkWaitForFences", result),
        })
    }
}

impl Drop for CommandPool {
    fn drop(&mut self) {
        // A failure abandons the device, which is all that can be done about it here.
        let _ = self.wait(PARTING_WAIT);
        // SAFETY: nothing is pending.
        self.device.destroy(|raw| unsafe {
            raw.destroy_fence(self.fence, None);
            raw.destroy_command_pool(self.raw, None);
        });
    }
}

impl Recorder<'_> {
    pub(crate) fn dispatch(
        &mut self,
        pipeline: &Pipeline,
        push: &[u8; PUSH_BYTES],
        grid: [u32; 3],
    ) {
        let api = &self.device.raw;
        // SAFETY: the buffer is recording, and the pipeline has the device's one layout.
        unsafe {
            api.cmd_bind_pipeline(self.raw, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            api.cmd_push_constants(
                self.raw,
                self.device.layout,
                vk::ShaderStageFlags::COMPUTE,
                0,
                push,
            );
            api.cmd_dispatch(self.raw, grid[0], grid[1], grid[2]);
        }
    }

    /// Later dispatches see what earlier ones wrote.
    pub(crate) fn barrier(&mut self) {
        let stage = Stages::COMPUTE_SHADER;
        self.order(
            (stage, Access::SHADER_WRITE),
            (stage, Access::SHADER_READ | Access::SHADER_WRITE),
        );
    }

    /// Later dispatches and copies see what earlier ones wrote.
    pub(crate) fn transfer_barrier(&mut self) {
        let stages = Stages::COMPUTE_SHADER | Stages::TRANSFER;
        self.order(
            (stages, Access::MEMORY_WRITE),
            (stages, Access::MEMORY_READ | Access::MEMORY_WRITE),
        );
    }

    /// The host, once the fence is signalled, sees what was written.
    pub(crate) fn host_barrier(&mut self) {
        let stages = Stages::COMPUTE_SHADER | Stages::TRANSFER;
        self.order((stages, Access::MEMORY_WRITE), (Stages::HOST, Access::HOST_READ));
    }

    fn order(&mut self, before: (Stages, Access), after: (Stages, Access)) {
        let barrier =
            [vk::MemoryBarrier::default().src_access_mask(before.1).dst_access_mask(after.1)];
        let flags = vk::DependencyFlags::empty();
        // SAFETY: the buffer is recording.
        unsafe {
            self.device.raw.cmd_pipeline_barrier(
                self.raw,
                before.0,
                after.0,
                flags,
                &barrier,
                &[],
                &[],
            )
        };
    }

    pub(crate) fn copy(&mut self, from: (&Buffer, u64), to: (&Buffer, u64), size: u64) {
        assert!(from.1 + size <= from.0.size && to.1 + size <= to.0.size);
        let region = [vk::BufferCopy { src_offset: from.1, dst_offset: to.1, size }];
        // SAFETY: the buffer is recording, and the ranges were just checked.
        unsafe { self.device.raw.cmd_copy_buffer(self.raw, from.0.raw, to.0.raw, &region) };
    }

    pub(crate) fn fill(&mut self, to: (&Buffer, u64), size: u64, word: u32) {
        assert!(to.1 + size <= to.0.size);
        // SAFETY: the buffer is recording, and the range was just checked.
        unsafe { self.device.raw.cmd_fill_buffer(self.raw, to.0.raw, to.1, size, word) };
    }

    /// Notes the time at which all earlier work has ended. Mark 0 starts a new series.
    pub(crate) fn mark(&mut self, timestamps: &Timestamps, index: u32) {
        assert!(index < timestamps.count);
        // SAFETY: the buffer is recording, and the index was just checked.
        unsafe {
            if index == 0 {
                self.device.raw.cmd_reset_query_pool(self.raw, timestamps.raw, 0, timestamps.count);
            }
            self.device.raw.cmd_write_timestamp(
                self.raw,
                Stages::BOTTOM_OF_PIPE,
                timestamps.raw,
                index,
            );
        }
    }
}

/// A series of times on the GPU's clock.
pub(crate) struct Timestamps {
    device: Arc<Device>,
    raw: vk::QueryPool,
    count: u32,
}

impl Timestamps {
    pub(crate) fn new(device: &Arc<Device>, count: u32) -> Result<Self, Fault> {
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count);
        // SAFETY: the device is alive.
        let raw = unsafe { device.raw.create_query_pool(&info, None) }
            .map_err(fault("vkCreateQueryPool"))?;
        Ok(Self { device: device.clone(), raw, count })
    }

    /// The seconds between each mark and the next, once their work has been waited for.
    pub(crate) fn intervals(&self) -> Result<Vec<f64>, Fault> {
        let mut ticks = vec![0_u64; self.count as usize];
        // SAFETY: `ticks` has one element for each query.
        unsafe {
            self.device.raw.get_query_pool_results(
                self.raw,
                0,
                &mut ticks,
                vk::QueryResultFlags::TYPE_64,
            )
        }
        .map_err(fault("vkGetQueryPoolResults"))?;
        let tick = f64::from(self.device.physical.nanoseconds_per_tick) * 1e-9;
        Ok(ticks.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) as f64 * tick).collect())
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        // SAFETY: the owner has waited for the work that used it.
        self.device.destroy(|raw| unsafe { raw.destroy_query_pool(self.raw, None) });
    }
}
