//! Canary bytes before and after each tensor, by which the project's tests see a kernel write outside one.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::memory::Memory;
use crate::backend::cuda::stream::Stream;
use crate::base::error::Result;

/// The bytes on each side. A multiple of 256 keeps the alignment that a GPU's allocator gives.
const MARGIN: usize = 4096;

/// What a tensor that needs no zeros starts as, so that a test sees any element that is left out.
pub(crate) const UNWRITTEN: u8 = 0x7b;

static ARE_WANTED: AtomicBool = AtomicBool::new(false);

/// From now on, every new tensor has canary bytes on both sides. Each call waits and checks those of its tensors, and
/// a tensor checks its own when it is dropped. Damage is a panic, so that no test can take it for an expected `Err`.
pub fn surround_tensors_with_canaries() {
    ARE_WANTED.store(true, Ordering::Relaxed);
}

pub(crate) fn are_wanted() -> bool {
    ARE_WANTED.load(Ordering::Relaxed)
}

/// Tensors that are made one after the other get different bytes, so that a copy which overruns both is seen too.
fn next_byte() -> u8 {
    thread_local!(static MADE: Cell<u8> = const { Cell::new(0) });
    let made = MADE.replace((MADE.get() + 1) % 100);
    0x91 + made
}

/// One allocation: a margin, a tensor's elements, and another margin.
pub(crate) struct Canaries {
    whole: Memory,
    byte: u8,
}

impl Canaries {
    /// The canaries, and the zeroed memory between them.
    ///
    /// # Safety
    ///
    /// That memory is dropped before the canaries are.
    pub unsafe fn around(home: Option<&Stream>, bytes: usize) -> Result<(Canaries, Memory)> {
        let whole = Memory::zeroed(home, bytes.saturating_add(2 * MARGIN), 1)?;
        // SAFETY: it lies inside the whole, which outlives it by the caller's promise.
        let inside = unsafe { Memory::borrowed(home, whole.address() + MARGIN as u64, bytes) };
        let canaries = Canaries { whole, byte: next_byte() };
        for mut margin in canaries.margins() {
            margin.fill(&[canaries.byte])?;
        }
        Ok((canaries, inside))
    }

    fn margins(&self) -> [Memory; 2] {
        [0, self.whole.bytes() - MARGIN].map(|offset| {
            // SAFETY: it lies inside the whole, and this file drops each margin before that.
            unsafe { Memory::borrowed(self.whole.home(), self.whole.address() + offset as u64, MARGIN) }
        })
    }

    /// Where the canaries have changed, if they have. This restores them, so that the damage is reported once.
    fn damage(&self) -> Result<Option<String>> {
        if self.whole.home().map_or(Ok(false), Stream::is_capturing)? {
            return Ok(None);
        }
        let [mut before, mut after] = self.margins();
        let mut places = Vec::new();
        if let Some(bytes) = self.changed(&mut before)? {
            let nearest = bytes.iter().rev().take_while(|&&byte| byte == self.byte).count();
            places.push(format!("{nearest} bytes before the start"));
        }
        if let Some(bytes) = self.changed(&mut after)? {
            let nearest = bytes.iter().take_while(|&&byte| byte == self.byte).count();
            places.push(format!("{nearest} bytes past the end"));
        }
        Ok((!places.is_empty()).then(|| places.join(" and ")))
    }

    /// The bytes that a margin had, if it had to be restored.
    fn changed(&self, margin: &mut Memory) -> Result<Option<[u8; MARGIN]>> {
        let mut bytes = [0; MARGIN];
        margin.read(&mut bytes)?;
        if bytes == [self.byte; MARGIN] {
            return Ok(None);
        }
        margin.fill(&[self.byte])?;
        Ok(Some(bytes))
    }

    /// Waits, and panics if the canaries of the argument `tensor` of `function` have changed.
    pub fn check(&self, function: &str, tensor: &str) -> Result<()> {
        if let Some(place) = self.damage()? {
            panic!("`{function}` has overwritten the canaries {place} of `{tensor}`");
        }
        Ok(())
    }
}

impl Drop for Canaries {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        if let Ok(Some(place)) = self.damage() {
            panic!("something has overwritten the canaries {place} of a tensor");
        }
    }
}
