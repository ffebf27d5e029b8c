//! The device's copies of the host's tensors whose parameters keep what is written. Tensors that overlap on the host
//! share one copy, so that they overlap on the device in the same way.

use std::ops::Range;

use croq_core::plan::Type;
use croq_runtime::__command::Buffer;
use croq_runtime::Device;

use super::refusal::Served;

/// A tensor in the host's memory.
#[derive(Clone)]
pub struct HostBytes {
    pub range: Range<u64>,
    pub is_mutable: bool,
}

/// A copy of one or more tensors that overlap.
struct Stage {
    host: HostBytes,
    /// The bytes before the first tensor, which keep every element aligned as it is on the host.
    lead: u64,
    buffer: Buffer,
}

pub struct Staging(Vec<Stage>);

impl Staging {
    /// # Safety
    ///
    /// The ranges are the host's memory, and are not empty.
    pub unsafe fn upload(device: &Device, mut tensors: Vec<HostBytes>) -> Served<Staging> {
        const ALIGNMENT: u64 = 16;
        tensors.sort_by_key(|tensor| tensor.range.start);
        // Each with whether it holds tensors that start at different places.
        let mut merged: Vec<(HostBytes, bool)> = Vec::new();
        for tensor in tensors {
            match merged.last_mut().filter(|(last, _)| tensor.range.start < last.range.end) {
                Some((last, is_mixed)) => {
                    *is_mixed |= tensor.range.start != last.range.start;
                    last.range.end = last.range.end.max(tensor.range.end);
                    last.is_mutable |= tensor.is_mutable;
                }
                None => merged.push((tensor, false)),
            }
        }
        let mut stages = Vec::new();
        for (host, is_mixed) in merged {
            let lead = if is_mixed { host.range.start % ALIGNMENT } else { 0 };
            let bytes = (host.range.end - host.range.start) as usize;
            let buffer = Buffer::zeroed(device, Type::U8, vec![lead as usize + bytes])?;
            let stage = Stage { host, lead, buffer };
            // SAFETY: by the caller's promise.
            let from = unsafe { std::slice::from_raw_parts(stage.host.range.start as *const u8, bytes) };
            stage.contents(device)?.write(from)?;
            stages.push(stage);
        }
        Ok(Staging(stages))
    }

    /// Where the copy of a tensor that was uploaded starts.
    pub fn address_of(&self, host: u64) -> u64 {
        let stage = self.0.iter().find(|stage| stage.host.range.contains(&host)).expect("it was uploaded");
        stage.buffer.address() + stage.lead + (host - stage.host.range.start)
    }

    /// Copies back what a call may have written.
    ///
    /// # Safety
    ///
    /// The ranges are still the host's memory, and the mutable ones can be written.
    pub unsafe fn download(&self, device: &Device) -> Served<()> {
        for stage in self.0.iter().filter(|stage| stage.host.is_mutable) {
            let contents = stage.contents(device)?;
            // SAFETY: by the caller's promise.
            contents.read(unsafe {
                std::slice::from_raw_parts_mut(stage.host.range.start as *mut u8, contents.bytes())
            })?;
        }
        Ok(())
    }
}

impl Stage {
    fn contents(&self, device: &Device) -> Served<Buffer> {
        let bytes = self.buffer.bytes() - self.lead as usize;
        // SAFETY: it is the end of the stage's buffer, and each caller drops it before that.
        Ok(unsafe { Buffer::at(device, Type::U8, vec![bytes], self.buffer.address() + self.lead)? })
    }
}
