//! A tiny model with random weights, as files and as plain Rust.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fs;
use std::path::Path;

use croqtile::{Device, Tensor, bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

// The sizes are ragged, and a row of `down_proj` is not a multiple of 16 bytes.
const HIDDEN: usize = 296;
const INTERMEDIATE: usize = 45;
const HEADS: usize = 4;
const KV_HEADS: usize = 2;
const HEAD_SIZE: usize = 64;
/// Each byte is the token of its value, and these follow.
pub const BOS: u32 = 256;
pub const EOS: u32 = 257;
pub const VOCABULARY: usize = 259;

pub struct Model {
    pub config: Value,
    weights: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Model {
    pub fn new(layers: usize, is_tied: bool) -> Model {
        let mut shapes = vec![
            ("model.embed_tokens".to_string(), vec![VOCABULARY, HIDDEN]),
            ("model.norm".into(), vec![HIDDEN]),
        ];
        shapes.extend((!is_tied).then(|| ("lm_head".into(), vec![VOCABULARY, HIDDEN])));
        for layer in 0..layers {
            let parts = [
                ("input_layernorm", vec![HIDDEN]),
                ("self_attn.q_proj", vec![HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.k_proj", vec![KV_HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.v_proj", vec![KV_HEADS * HEAD_SIZE, HIDDEN]),
                ("self_attn.o_proj", vec![HIDDEN, HEADS * HEAD_SIZE]),
                ("post_attention_layernorm", vec![HIDDEN]),
                ("mlp.gate_proj", vec![INTERMEDIATE, HIDDEN]),
                ("mlp.up_proj", vec![INTERMEDIATE, HIDDEN]),
                ("mlp.down_proj", vec![HIDDEN, INTERMEDIATE]),
            ];
            shapes.extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape)));
        }
        let weights = shapes.into_iter().zip(1..).map(|((name, shape), seed)| {
            let bound = 2.0 / (shape[shape.len() - 1] as f64).sqrt();
            let range = if shape.len() == 1 { 0.5..1.5 } else { -bound..bound };
            let values =
                Tensor::<bf16, _>::random(&Device::cpu(), (shape.iter().product::<usize>(),), range, seed);
            (
                format!("{name}.weight"),
                (shape, values.unwrap().to_vec().unwrap().into_iter().map(f32::from).collect()),
            )
        });
        let config = json!({
            "model_type": "llama", "num_hidden_layers": layers, "hidden_size": HIDDEN, "intermediate_size": INTERMEDIATE,
            "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_SIZE, "vocab_size": VOCABULARY,
            "max_position_embeddings": 4096, "rms_norm_eps": 1e-3, "tie_word_embeddings": is_tied,
            "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
        });
        Model { config, weights: weights.collect() }
    }

    /// A model that follows each of these bytes, which all differ, with the next, and the last with `EOS`.
    pub fn spelling(bytes: &[u8]) -> Model {
        let mut model = Model::new(1, false);
        for (name, (_, values)) in &mut model.weights {
            if name.contains("proj") {
                values.fill(0.0);
            }
        }
        let embeddings = model.weights["model.embed_tokens.weight"].1.clone();
        let head = &mut model.weights.get_mut("lm_head.weight").unwrap().1;
        let tokens: Vec<usize> = bytes.iter().map(|&byte| byte.into()).chain([EOS as usize]).collect();
        for pair in tokens.windows(2) {
            head[pair[1] * HIDDEN..][..HIDDEN].copy_from_slice(&embeddings[pair[0] * HIDDEN..][..HIDDEN]);
        }
        model
    }

    /// Writes a file for each of `types`, and an index if there are several.
    pub fn save(&self, folder: &Path, types: &[Dtype]) {
        let mut places = json!({});
        for (shard, &dtype) in types.iter().enumerate() {
            let file = if types.len() == 1 {
                "model.safetensors".into()
            } else {
                format!("part-{shard}.safetensors")
            };
            let encode = |&value: &f32| match dtype {
                Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
                Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
                _ => value.to_le_bytes().to_vec(),
            };
            let own = self.weights.iter().skip(shard).step_by(types.len());
            let own: Vec<(_, _, Vec<u8>)> = own
                .map(|(name, (shape, values))| (name, shape, values.iter().flat_map(encode).collect()))
                .collect();
            let views = own.iter().map(|(name, shape, bytes)| {
                places[name] = json!(file);
                (name, TensorView::new(dtype, shape.to_vec(), bytes).unwrap())
            });
            safetensors::serialize_to_file(views, None, &folder.join(&file)).unwrap();
        }
        if types.len() > 1 {
            write(folder, "model.safetensors.index.json", &json!({"weight_map": places}));
        }
        write(folder, "config.json", &self.config);
        write(folder, "tokenizer.json", &tokenizer());
    }

    /// The logits that follow each of the tokens from `first` on.
    pub fn logits(&self, tokens: &[u32], first: usize) -> Vec<Vec<f32>> {
        let layers = self.config["num_hidden_layers"].as_u64().unwrap();
        let embeddings: Vec<&[f32]> = self.weights["model.embed_tokens.weight"].1.chunks(HIDDEN).collect();
        let mut stream: Vec<Vec<f32>> =
            tokens.iter().map(|&token| embeddings[token as usize].to_vec()).collect();
        for layer in 0..layers {
            let name = |part| format!("model.layers.{layer}.{part}");
            let mut projected = BTreeMap::new();
            let (mut keys, mut values) = (Vec::new(), Vec::new());
            for (position, x) in stream.iter_mut().enumerate() {
                let normed = self.norm(&name("input_layernorm"), x);
                // A long prompt has few different tokens.
                let bits: Vec<u32> = normed.iter().map(|v| v.to_bits()).collect();
                let [q, k, v] = projected.entry(bits).or_insert_with(|| {
                    ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
                        .map(|part| self.linear(&name(part), &normed))
                });
                keys.push(self.rotated(k, position));
                values.push(v.clone());
                if layer + 1 == layers && position < first {
                    continue;
                }
                let attended = attention(&self.rotated(q, position), &keys, &values);
                add(x, &self.linear(&name("self_attn.o_proj"), &attended));
                let normed = self.norm(&name("post_attention_layernorm"), x);
                let [gate, up] =
                    ["mlp.gate_proj", "mlp.up_proj"].map(|part| self.linear(&name(part), &normed));
                let gated: Vec<f32> =
                    gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
                add(x, &self.linear(&name("mlp.down_proj"), &gated));
            }
        }
        let head = if self.config["tie_word_embeddings"] == true { "model.embed_tokens" } else { "lm_head" };
        stream[first..].iter().map(|x| self.linear(head, &self.norm("model.norm", x))).collect()
    }

    fn linear(&self, name: &str, x: &[f32]) -> Vec<f32> {
        self.weights[&format!("{name}.weight")].1.chunks(x.len()).map(|row| dot(row, x)).collect()
    }

    fn norm(&self, name: &str, x: &[f32]) -> Vec<f32> {
        let size = (dot(x, x) / x.len() as f32 + 1e-3).sqrt();
        x.iter()
            .zip(&self.weights[&format!("{name}.weight")].1)
            .map(|(v, weight)| v / size * weight)
            .collect()
    }

    fn rotated(&self, heads: &[f32], position: usize) -> Vec<f32> {
        let half = HEAD_SIZE / 2;
        let mut turned = heads.to_vec();
        for i in 0..half {
            let mut frequency = 500_f64.powf(-(i as f64) / half as f64);
            if self.config["rope_scaling"]["rope_type"] == "llama3" {
                // These are the settings of `use_scaled_rope`.
                frequency = match TAU / frequency {
                    ..16.0 => frequency,
                    wavelength @ ..64.0 => {
                        let smooth = (64.0 / wavelength - 1.0) / 3.0;
                        (1.0 - smooth) * frequency / 8.0 + smooth * frequency
                    }
                    _ => frequency / 8.0,
                };
            }
            let (sine, cosine) = ((position as f64 * frequency) as f32).sin_cos();
            for low in (i..heads.len()).step_by(HEAD_SIZE) {
                turned[low] = heads[low] * cosine - heads[low + half] * sine;
                turned[low + half] = heads[low + half] * cosine + heads[low] * sine;
            }
        }
        turned
    }

    /// Llama 3's RoPE, as `transformers` 4 writes it.
    pub fn use_scaled_rope(&mut self) {
        self.config.as_object_mut().unwrap().remove("rope_parameters");
        self.config["rope_theta"] = json!(500.0);
        self.config["rope_scaling"] = json!({
            "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        });
    }
}

fn attention(queries: &[f32], keys: &[Vec<f32>], values: &[Vec<f32>]) -> Vec<f32> {
    let mut attended = Vec::new();
    for (head, query) in queries.chunks(HEAD_SIZE).enumerate() {
        let start = head / (HEADS / KV_HEADS) * HEAD_SIZE;
        let weights: Vec<f32> =
            keys.iter().map(|key| (dot(query, &key[start..]) / (HEAD_SIZE as f32).sqrt()).exp()).collect();
        let total: f32 = weights.iter().sum();
        let column = |i| {
            weights
                .iter()
                .zip(values)
                .map(|(weight, value): (_, &Vec<f32>)| weight * value[start + i])
                .sum::<f32>()
        };
        attended.extend((0..HEAD_SIZE).map(|i| column(i) / total));
    }
    attended
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(x: &mut [f32], update: &[f32]) {
    for (x, update) in x.iter_mut().zip(update) {
        *x += update;
    }
}

/// A tokenizer of single bytes, which starts each text with `<s>`.
fn tokenizer() -> Value {
    let specials = [(BOS, "<s>"), (EOS, "</s>")];
    let bytes = (0..256).map(|byte| (format!("<0x{byte:02X}>"), byte));
    let vocabulary: BTreeMap<String, u32> =
        bytes.chain(specials.map(|(id, text)| (text.into(), id))).collect();
    let added = specials.map(|(id, text)| {
        json!({"id": id, "content": text, "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    json!({
        "added_tokens": added,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
    })
}

pub fn write(folder: &Path, file: &str, json: &Value) {
    fs::write(folder.join(file), json.to_string()).unwrap();
}
