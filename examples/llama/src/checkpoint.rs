//! The files of a model, in a folder or on the Hugging Face hub, and the weights in them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use croqtile::{bf16, f16};
use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use serde_json::Value;

use crate::hub::Repository;

pub struct Checkpoint {
    name: String,
    /// Without this, the name is a folder.
    repository: Option<Repository>,
}

impl Checkpoint {
    pub fn open(name: &str) -> Result<Checkpoint> {
        let repository = (!PathBuf::from(name).is_dir()).then(|| Repository::open(name)).transpose()?;
        Ok(Checkpoint { name: name.to_string(), repository })
    }

    /// The path of a file, or `None` if the model has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match &self.repository {
            Some(repository) => repository.fetch(file).with_context(|| format!("cannot download {file}")),
            None => Ok(Some(PathBuf::from(&self.name).join(file)).filter(|path| path.exists())),
        }
    }

    pub fn require(&self, file: &str) -> Result<PathBuf> {
        self.find(file)?.with_context(|| format!("{} has no {file}", self.name))
    }

    /// The contents of a JSON file, or null if there is none.
    pub fn json(&self, file: &str) -> Result<Value> {
        let Some(path) = self.find(file)? else { return Ok(Value::Null) };
        let read = || -> Result<Value> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Maps the file of weights into memory, or each of its shards.
    pub fn shards(&self) -> Result<Vec<(PathBuf, Mmap)>> {
        let index = self.json("model.safetensors.index.json")?;
        let files: BTreeSet<&str> = match index["weight_map"].as_object() {
            Some(places) => places.values().filter_map(Value::as_str).collect(),
            None => ["model.safetensors"].into(),
        };
        let map = |file: &str| -> Result<(PathBuf, Mmap)> {
            let path = self.require(file)?;
            // SAFETY: nothing changes a checkpoint while it is being loaded.
            let bytes = fs::File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
            Ok((path.clone(), bytes.with_context(|| format!("cannot read {}", path.display()))?))
        };
        files.into_iter().map(map).collect()
    }
}

/// The tensors of all the shards.
pub struct Weights<'a>(Vec<SafeTensors<'a>>);

impl<'a> Weights<'a> {
    pub fn parse(shards: &'a [(PathBuf, Mmap)]) -> Result<Weights<'a>> {
        let parsed = shards.iter().map(|(path, bytes)| {
            SafeTensors::deserialize(bytes).with_context(|| format!("{} is damaged", path.display()))
        });
        parsed.collect::<Result<_>>().map(Weights)
    }

    /// The bytes of a tensor as `bf16`.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Cow<'a, [u8]>> {
        let tensor = self.0.iter().find_map(|shard| shard.tensor(name).ok());
        let tensor = tensor.with_context(|| format!("the weights have no tensor `{name}`"))?;
        let actual = tensor.shape();
        ensure!(actual == shape, "`{name}` has shape {actual:?}, but config.json implies {shape:?}");
        let bytes = tensor.data();
        Ok(match tensor.dtype() {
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
