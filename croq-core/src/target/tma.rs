//! The limits of the tensor memory accelerator.

/// The most axes that a tensor map has.
pub(crate) const MAX_RANK: usize = 5;

/// The most elements that one instruction moves along an axis.
pub(crate) const MAX_BOX: u32 = 256;

/// TMA moves rows in chunks of this size. A tile starts on a chunk of its tensor.
pub(crate) const CHUNK_BYTES: u32 = 16;

/// The bytes to which a box must be aligned in a shared buffer with this swizzle, where 0 is none.
pub(crate) fn shared_alignment(swizzle: u32) -> u32 {
    (8 * swizzle).max(128)
}
