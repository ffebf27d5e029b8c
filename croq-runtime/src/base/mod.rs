//! What every other layer uses: errors, settings, element types, shapes, threads and the cache on disk.

pub(crate) mod cache;
pub(crate) mod element;
pub(crate) mod error;
pub(crate) mod once_list;
pub(crate) mod once_map;
pub(crate) mod parallel;
pub(crate) mod settings;
pub(crate) mod shape;
