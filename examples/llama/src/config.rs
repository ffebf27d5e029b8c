//! The shape of a model, from its `config.json`.

use std::f32::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

/// What the forward pass needs to know of a model.
pub struct Config {
    pub layers: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// The most tokens that a text may have.
    pub context: usize,
    pub epsilon: f32,
    /// The embeddings also project to the vocabulary.
    pub is_tied: bool,
    /// The radians by which RoPE turns each pair of a head's elements for each position.
    pub frequencies: Vec<f32>,
}

impl Config {
    /// Reads what `transformers` 4 or 5 has written, and refuses whatever would need other arithmetic.
    pub fn parse(json: &Value) -> Result<Config> {
        let kind = &json["model_type"];
        ensure!(kind == "llama", "`model_type` is {kind}, but it must be \"llama\"");
        let rope = &json[if json["rope_scaling"].is_null() { "rope_parameters" } else { "rope_scaling" }];
        for (key, implemented) in [
            ("architectures", json!(["LlamaForCausalLM"])),
            ("hidden_act", json!("silu")),
            ("attention_bias", json!(false)),
            ("mlp_bias", json!(false)),
            ("partial_rotary_factor", json!(1.0)),
            ("sliding_window", Value::Null),
            ("quantization_config", Value::Null),
        ] {
            for value in [&json[key], &rope[key]] {
                let is_same_number = value.is_number() && value.as_f64() == implemented.as_f64();
                let is_implemented = value.is_null() || *value == implemented || is_same_number;
                ensure!(is_implemented, "`{key}` is {value}, but only {implemented} is implemented");
            }
        }

        let hidden = size(json, "hidden_size", None)?;
        let heads = size(json, "num_attention_heads", None)?;
        let kv_heads = size(json, "num_key_value_heads", Some(heads))?;
        let head_size = size(json, "head_dim", Some(hidden / heads))?;
        ensure!(heads % kv_heads == 0, "{heads} heads cannot share {kv_heads} heads of keys evenly");
        ensure!([64, 128, 256].contains(&head_size), "the head size is {head_size}, and not 64, 128 or 256");
        Ok(Config {
            layers: size(json, "num_hidden_layers", None)?,
            hidden,
            intermediate: size(json, "intermediate_size", None)?,
            heads,
            kv_heads,
            head_size,
            vocabulary: size(json, "vocab_size", None)?,
            context: size(json, "max_position_embeddings", Some(2048))?,
            epsilon: number(json, "rms_norm_eps", Some(1e-6))?,
            is_tied: json["tie_word_embeddings"] == true,
            frequencies: frequencies(json, rope, head_size)?,
        })
    }

    /// The size of the matrices, and of the cache for a text of `capacity` tokens.
    pub fn bytes(&self, capacity: usize) -> f64 {
        let kv_rows = 2 * self.kv_heads * self.head_size;
        let rows = kv_rows + 2 * self.heads * self.head_size + 3 * self.intermediate;
        let layer = rows as f64 * self.hidden as f64 + kv_rows as f64 * capacity as f64;
        let tables = self.vocabulary * self.hidden * if self.is_tied { 1 } else { 2 };
        2.0 * (self.layers as f64 * layer + tables as f64)
    }
}

fn frequencies(json: &Value, rope: &Value, head_size: usize) -> Result<Vec<f32>> {
    let theta = number(rope, "rope_theta", Some(number(json, "rope_theta", Some(10_000.0))?))?;
    let plain = (0..head_size / 2).map(|i| theta.powf((2 * i) as f32 / head_size as f32).recip());
    let setting = |key: &str| -> Result<f32> { number(rope, key, None) };
    match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" => Ok(plain.collect()),
        "linear" => plain.map(|frequency| Ok(frequency / setting("factor")?)).collect(),
        // Pairs that made few turns in the original context are slowed down, and those that made many are not.
        "llama3" => {
            let factor = setting("factor")?;
            let few = setting("low_freq_factor")?;
            let many = setting("high_freq_factor")?;
            let key = "original_max_position_embeddings";
            let context = number(json, key, None).or_else(|_| setting(key))?;
            let scaled = |frequency: f32| -> f32 {
                let kept = ((context * frequency / TAU - few) / (many - few)).clamp(0.0, 1.0);
                kept * frequency + (1.0 - kept) * frequency / factor
            };
            Ok(plain.map(scaled).collect())
        }
        other => bail!("the RoPE type is `{other}`, and not `default`, `linear` or `llama3`"),
    }
}

fn size(json: &Value, key: &str, default: Option<usize>) -> Result<usize> {
    let value = &json[key];
    let size = if value.is_null() { default } else { value.as_u64().map(|size| size as usize) };
    size.filter(|size| (1..=1 << 30).contains(size))
        .with_context(|| format!("`{key}` is {value}, but it must be a whole number from 1 to 2^30"))
}

fn number(json: &Value, key: &str, default: Option<f32>) -> Result<f32> {
    let value = &json[key];
    let number = if value.is_null() { default } else { value.as_f64().map(|number| number as f32) };
    number.filter(|number| *number > 0.0).with_context(|| format!("`{key}` is {value}, and not positive"))
}
