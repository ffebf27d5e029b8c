//! The files of a model, in a folder or on the Hugging Face hub, and the weights in them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use croqtile::{bf16, f16};
use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

/// A folder, or the name of a model on the hub.
pub struct Checkpoint<'a>(pub &'a str);

impl Checkpoint<'_> {
    /// The path of a file, or `None` if the model has no such file.
    fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        let folder = Path::new(self.0);
        ensure!(!folder.is_file(), "{} is a file; give the folder that holds the whole model", self.0);
        let path = if folder.is_dir() { folder.join(file) } else { crate::hub::fetch(self.0, file)? };
        Ok(path.exists().then_some(path))
    }

    pub fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.0))
    }

    /// The contents of a text file without its byte order mark, or `None` if there is no such file.
    pub fn text(&self, file: &str) -> Result<Option<String>> {
        let Some(path) = self.find(file)? else { return Ok(None) };
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(text.trim_start_matches('\u{feff}').into()))
    }

    /// The contents of a JSON file, or null if there is no such file.
    pub fn json(&self, file: &str) -> Result<Value> {
        let Some(text) = self.text(file)? else { return Ok(Value::Null) };
        serde_json::from_str(&text).with_context(|| format!("{file} is damaged"))
    }

    /// Maps the file of weights into memory, or if there is none, each shard that the index names.
    pub fn weights(&self) -> Result<Weights> {
        let is_whole = self.find("model.safetensors")?.is_some();
        let index = if is_whole { Value::Null } else { self.json("model.safetensors.index.json")? };
        let files: BTreeSet<&str> = match index["weight_map"].as_object() {
            Some(places) => places.values().filter_map(Value::as_str).collect(),
            None => ["model.safetensors"].into(),
        };
        let map = |file: &str| -> Result<(Metadata, Mmap)> {
            // SAFETY: nothing changes a checkpoint while it is being loaded.
            let bytes = fs::File::open(self.require(file)?).and_then(|file| unsafe { Mmap::map(&file) });
            let bytes = bytes.with_context(|| format!("cannot read {file}"))?;
            Ok((SafeTensors::read_metadata(&bytes).with_context(|| format!("{file} is damaged"))?.1, bytes))
        };
        files.into_iter().map(map).collect::<Result<_>>().map(Weights)
    }
}

/// The header and the bytes of each shard.
pub struct Weights(Vec<(Metadata, Mmap)>);

impl Weights {
    pub fn find(&self, name: &str) -> Option<(&TensorInfo, &[u8])> {
        let (header, file) = self.0.iter().find(|(header, _)| header.info(name).is_some())?;
        let tensor = header.info(name)?;
        let (start, end) = tensor.data_offsets;
        Some((tensor, &file[file.len() - header.data_len()..][start..end]))
    }

    /// The bytes of a tensor as `bf16`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Cow<'_, [u8]>> {
        let (TensorInfo { dtype, shape: actual, .. }, bytes) =
            self.find(name).with_context(|| format!("the weights have no tensor `{name}`"))?;
        ensure!(actual == shape, "`{name}` has shape {actual:?}, but config.json implies {shape:?}");
        Ok(match dtype {
            Dtype::BF16 => bytes.into(),
            Dtype::F16 => rounded(bytes, |element| f16::from_le_bytes(element).to_f32()).into(),
            Dtype::F32 => rounded(bytes, f32::from_le_bytes).into(),
            other => bail!("`{name}` has the type {other}, but it must be BF16, F16 or F32"),
        })
    }
}

fn rounded<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<u8> {
    bytes.as_chunks().0.iter().flat_map(|&element| bf16::from_f32(value(element)).to_le_bytes()).collect()
}
