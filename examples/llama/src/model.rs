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
    pub fn load(device: &Device, config: Config, weights: &Weights<'_>, bar: &ProgressBar) -> Result<Model> {
        let Config { hidden, intermediate, vocabulary, .. } = config;
        let q_rows = config.heads * config.head_size;
        let kv_rows = config.kv_heads * config.head_size;

        let vector = |name: &str| -> Result<Vector> {
            Ok(Tensor::from_bytes(device, (hidden,), &weights.get(&format!("{name}.weight"), &[hidden])?)?)
        };
        let matrix = |name: &str, rows: usize, columns: usize| -> Result<Matrix> {
            let bytes = weights.get(&format!("{name}.weight"), &[rows, columns])?;
            Ok(Tensor::from_bytes(device, (rows, columns), &bytes)?)
        };
        let layer = |index: usize| -> Result<Layer> {
            let name = |part: &str| -> String { format!("model.layers.{index}.{part}") };
            Ok(Layer {
                attention_norm: vector(&name("input_layernorm"))?,
                qkv: stacked(&[
                    matrix(&name("self_attn.q_proj"), q_rows, hidden)?,
                    matrix(&name("self_attn.k_proj"), kv_rows, hidden)?,
                    matrix(&name("self_attn.v_proj"), kv_rows, hidden)?,
                ])?,
                output: matrix(&name("self_attn.o_proj"), hidden, q_rows)?,
                mlp_norm: vector(&name("post_attention_layernorm"))?,
                gate_up: stacked(&[
                    matrix(&name("mlp.gate_proj"), intermediate, hidden)?,
                    matrix(&name("mlp.up_proj"), intermediate, hidden)?,
                ])?,
                down: matrix(&name("mlp.down_proj"), hidden, intermediate)?,
            })
        };

        bar.set_length(config.layers as u64);
        Ok(Model {
            embeddings: matrix("model.embed_tokens", vocabulary, hidden)?,
            layers: bar.wrap_iter(0..config.layers).map(layer).collect::<Result<_>>()?,
            norm: vector("model.norm")?,
            head: (!config.is_tied).then(|| matrix("lm_head", vocabulary, hidden)).transpose()?,
            frequencies: Tensor::from_slice(device, (config.head_size / 2,), &config.frequencies)?,
            config,
        })
    }
}

fn stacked(parts: &[Matrix]) -> Result<Matrix> {
    let rows = parts.iter().map(|part| part.shape().0).sum::<usize>();
    let mut whole = Tensor::zeros(parts[0].device(), (rows, parts[0].shape().1))?;
    let mut top = 0;
    for part in parts {
        whole.narrow_mut(0, top, part.shape().0)?.copy_from(part)?;
        top += part.shape().0;
    }
    Ok(whole)
}
