//! The weights of a model, on a device.

use anyhow::Result;
use croqtile::prelude::*;
use indicatif::ProgressBar;

use crate::checkpoint::Weights;
use crate::config::Config;

pub type Vector<T = bf16> = Tensor<T, (usize,)>;
pub type Matrix<T = bf16> = Tensor<T, (usize, usize)>;

/// Matrices that multiply the same input are stacked, so that they make one product.
pub struct Layer {
    pub attention_norm: Vector,
    pub qkv: Matrix,
    pub output: Matrix,
    pub mlp_norm: Vector,
    pub gate_up: Matrix,
    pub down: Matrix,
}

pub struct Model {
    pub config: Config,
    pub embeddings: Matrix,
    pub layers: Vec<Layer>,
    pub norm: Vector,
    /// A model with tied embeddings has none.
    pub head: Option<Matrix>,
    pub frequencies: Vector<f32>,
}

impl Model {
    pub fn load(device: &Device, config: Config, weights: &Weights, bar: &ProgressBar) -> Result<Model> {
        let Config { hidden, intermediate, vocabulary, .. } = config;
        let q_rows = config.heads * config.head_size;
        let kv_rows = config.kv_heads * config.head_size;

        let vector = |name: &str| -> Result<Vector> {
            Ok(Tensor::from_bytes(device, (hidden,), &weights.get(&format!("{name}.weight"), &[hidden])?)?)
        };
        let stacked = |parts: &[(&str, usize)], columns: usize| -> Result<Matrix> {
            let mut bytes = Vec::new();
            for &(name, rows) in parts {
                bytes.extend_from_slice(&weights.get(&format!("{name}.weight"), &[rows, columns])?);
            }
            Ok(Tensor::from_bytes(device, (parts.iter().map(|part| part.1).sum(), columns), &bytes)?)
        };
        let layer = |index: usize| -> Result<Layer> {
            let name = |part: &str| -> String { format!("model.layers.{index}.{part}") };
            let [q, k, v, o] = ["q", "k", "v", "o"].map(|part| name(&format!("self_attn.{part}_proj")));
            let [gate, up, down] = ["gate", "up", "down"].map(|part| name(&format!("mlp.{part}_proj")));
            Ok(Layer {
                attention_norm: vector(&name("input_layernorm"))?,
                qkv: stacked(&[(&q, q_rows), (&k, kv_rows), (&v, kv_rows)], hidden)?,
                output: stacked(&[(&o, hidden)], q_rows)?,
                mlp_norm: vector(&name("post_attention_layernorm"))?,
                gate_up: stacked(&[(&gate, intermediate), (&up, intermediate)], hidden)?,
                down: stacked(&[(&down, hidden)], intermediate)?,
            })
        };

        // As in `transformers`, a head among the weights counts for more than `tie_word_embeddings`.
        let has_head = !config.is_tied || weights.find("lm_head.weight").is_some();
        bar.set_length(config.layers as u64);
        Ok(Model {
            embeddings: stacked(&[("model.embed_tokens", vocabulary)], hidden)?,
            layers: bar.wrap_iter(0..config.layers).map(layer).collect::<Result<_>>()?,
            norm: vector("model.norm")?,
            head: has_head.then(|| stacked(&[("lm_head", vocabulary)], hidden)).transpose()?,
            frequencies: Tensor::from_slice(device, (config.head_size / 2,), &config.frequencies)?,
            config,
        })
    }
}
