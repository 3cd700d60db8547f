//! A small Hugging Face model folder for the converter's tests.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use half::{bf16, f16};
use quipu::{Gguf, Result, TensorType};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use crate::common::byte_tokens;
use crate::open_bytes;

pub const VOCABULARY: usize = 320;
pub const EMBEDDING: usize = 64;
pub const HEAD_SIZE: usize = 32;
pub const HEADS: usize = 4;
pub const KV_HEADS: usize = 2;
/// Not a whole number of Q8_0 blocks.
pub const FEED_FORWARD: usize = 80;

/// The modules of a layer: transformers' name, GGUF's, and the shape.
pub const LAYER: [(&str, &str, &[usize]); 9] = [
    ("input_layernorm", "attn_norm", &[EMBEDDING]),
    (
        "self_attn.q_proj",
        "attn_q",
        &[HEADS * HEAD_SIZE, EMBEDDING],
    ),
    (
        "self_attn.k_proj",
        "attn_k",
        &[KV_HEADS * HEAD_SIZE, EMBEDDING],
    ),
    (
        "self_attn.v_proj",
        "attn_v",
        &[KV_HEADS * HEAD_SIZE, EMBEDDING],
    ),
    (
        "self_attn.o_proj",
        "attn_output",
        &[EMBEDDING, HEADS * HEAD_SIZE],
    ),
    ("post_attention_layernorm", "ffn_norm", &[EMBEDDING]),
    ("mlp.gate_proj", "ffn_gate", &[FEED_FORWARD, EMBEDDING]),
    ("mlp.up_proj", "ffn_up", &[FEED_FORWARD, EMBEDDING]),
    ("mlp.down_proj", "ffn_down", &[EMBEDDING, FEED_FORWARD]),
];

#[derive(Clone)]
pub struct Checkpoint {
    /// JSON files by name.
    pub json: BTreeMap<&'static str, Value>,
    /// Other files. They are written last.
    pub files: BTreeMap<&'static str, Vec<u8>>,
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    pub dtype: Dtype,
    pub shards: usize,
}

impl Checkpoint {
    /// Two layers and a byte-level tokenizer.
    pub fn new() -> Self {
        let config = json!({
            "architectures": ["LlamaForCausalLM"], "hidden_act": "silu", "num_hidden_layers": 2,
            "hidden_size": EMBEDDING, "intermediate_size": FEED_FORWARD, "vocab_size": VOCABULARY,
            "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": HEAD_SIZE,
            "max_position_embeddings": 512, "rms_norm_eps": 1e-5, "rope_theta": 500_000,
            "rope_scaling": null, "eos_token_id": 261, "pad_token_id": -1,
        });
        let mut checkpoint = Self {
            json: [
                ("config.json", config),
                ("tokenizer.json", byte_level_tokenizer()),
            ]
            .into(),
            files: BTreeMap::new(),
            tensors: BTreeMap::new(),
            dtype: Dtype::BF16,
            shards: 1,
        };
        checkpoint.add("model.embed_tokens.weight", &[VOCABULARY, EMBEDDING]);
        checkpoint.add("model.norm.weight", &[EMBEDDING]);
        checkpoint.add("lm_head.weight", &[VOCABULARY, EMBEDDING]);
        for layer in 0..2 {
            for (module, _, shape) in LAYER {
                checkpoint.add(&format!("model.layers.{layer}.{module}.weight"), shape);
            }
        }
        checkpoint
    }

    /// The same with no tensors.
    pub fn empty() -> Self {
        Self {
            tensors: BTreeMap::new(),
            ..Self::new()
        }
    }

    /// The same as Gemma 3, with tied embeddings.
    pub fn gemma() -> Self {
        let mut checkpoint = Self::new();
        checkpoint.configure(json!({"architectures": ["Gemma3ForCausalLM"]}));
        checkpoint.remove("lm_head");
        checkpoint.add_head_norms();
        checkpoint.add_to_layers("pre_feedforward_layernorm.weight", &[EMBEDDING]);
        checkpoint.add_to_layers("post_feedforward_layernorm.weight", &[EMBEDDING]);
        checkpoint
    }

    pub fn add_head_norms(&mut self) {
        self.add_to_layers("self_attn.q_norm.weight", &[HEAD_SIZE]);
        self.add_to_layers("self_attn.k_norm.weight", &[HEAD_SIZE]);
    }

    /// Adds a tensor of random values that all three float types hold exactly.
    pub fn add(&mut self, name: &str, shape: &[usize]) {
        let mut rng = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let values = (0..shape.iter().product()).map(|_| f32::from(rng.i8(..)) / 128.0);
        self.tensors
            .insert(name.into(), (shape.into(), values.collect()));
    }

    pub fn edit(&mut self, file: &'static str) -> &mut Value {
        self.json.entry(file).or_default()
    }

    /// Lays `settings` over `config.json`.
    pub fn configure(&mut self, settings: Value) {
        for (key, value) in settings.as_object().unwrap() {
            self.edit("config.json")[key] = value.clone();
        }
    }

    /// Adds a tensor to both layers.
    pub fn add_to_layers(&mut self, name: &str, shape: &[usize]) {
        for layer in 0..2 {
            self.add(&format!("model.layers.{layer}.{name}"), shape);
        }
    }

    /// Drops the tensors whose names hold `part`.
    pub fn remove(&mut self, part: &str) {
        self.tensors.retain(|name, _| !name.contains(part));
    }

    pub fn rename(&mut self, rename: impl Fn(&str) -> String) {
        let tensors = std::mem::take(&mut self.tensors).into_iter();
        self.tensors = tensors
            .map(|(name, tensor)| (rename(&name), tensor))
            .collect();
    }

    pub fn values(&self, name: &str) -> &[f32] {
        &self.tensors[name].1
    }

    /// The tensors as one safetensors file.
    pub fn safetensors(&self) -> Vec<u8> {
        let dir = tempfile::tempdir().unwrap();
        self.write(dir.path());
        fs::read(dir.path().join("model.safetensors")).unwrap()
    }

    pub fn write(&self, dir: &Path) {
        let write = |name: &str, bytes: &[u8]| {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            fs::write(dir.join(name), bytes).unwrap();
        };
        let encode = |&value: &f32| match self.dtype {
            Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
            Dtype::F16 => f16::from_f32(value).to_le_bytes().to_vec(),
            _ => value.to_le_bytes().to_vec(),
        };
        let mut index = json!({});
        for shard in 0..self.shards {
            let file = match self.shards {
                1 => "model.safetensors".into(),
                count => format!("model-{:05}-of-{count:05}.safetensors", shard + 1),
            };
            let share = self.tensors.iter().skip(shard).step_by(self.shards);
            let encoded: Vec<(_, _, Vec<u8>)> = share
                .map(|(name, (shape, values))| {
                    (name, shape, values.iter().flat_map(encode).collect())
                })
                .collect();
            let views = encoded.iter().map(|&(name, shape, ref bytes)| {
                index["weight_map"][name] = json!(file);
                (
                    name,
                    TensorView::new(self.dtype, shape.clone(), bytes).unwrap(),
                )
            });
            let bytes = safetensors::serialize(views, None).unwrap();
            fs::write(dir.join(&file), bytes).unwrap();
        }
        if self.shards > 1 {
            fs::write(dir.join("model.safetensors.index.json"), index.to_string()).unwrap();
        }
        for (name, value) in &self.json {
            write(name, value.to_string().as_bytes());
        }
        for (name, bytes) in &self.files {
            write(name, bytes);
        }
    }

    pub fn convert(&self, ty: TensorType) -> Result<Gguf> {
        let dir = tempfile::tempdir().unwrap();
        self.write(dir.path());
        convert_folder(dir.path(), ty)
    }
}

pub fn convert_folder(dir: &Path, ty: TensorType) -> Result<Gguf> {
    let out = dir.join("out.gguf");
    quipu::tools::convert(dir, &out, ty, &mut |_, _| {})?;
    Ok(open_bytes(&fs::read(out).unwrap()).unwrap())
}

/// The shape, in PyTorch's order, and the values of an F32 tensor.
#[track_caller]
pub fn floats(file: &Gguf, name: &str) -> (Vec<usize>, Vec<f32>) {
    let tensor = file.tensor(name).unwrap();
    assert_eq!(tensor.ty, TensorType::F32, "{name}");
    let values = tensor.data.as_chunks().0.iter();
    let values = values.map(|&bytes| f32::from_le_bytes(bytes)).collect();
    (tensor.dims.iter().rev().copied().collect(), values)
}

/// The keys of the file's own family, without its name, and their values as text.
pub fn settings(file: &Gguf) -> BTreeMap<String, String> {
    let family: &str = file.metadata().require("general.architecture").unwrap();
    let setting = |(key, value): (&str, &quipu::Value)| {
        let text = match value {
            quipu::Value::Array(list) => {
                let items = list.values().map(|item| item.unwrap().to_string());
                items.collect::<Vec<_>>().join(" ")
            }
            _ => value.to_string(),
        };
        Some((
            key.strip_prefix(family)?.strip_prefix('.')?.to_owned(),
            text,
        ))
    };
    file.metadata().iter().filter_map(setting).collect()
}

#[track_caller]
pub fn assert_settings(file: &Gguf, expected: &[(&str, &str)]) {
    let settings = settings(file);
    for &(key, value) in expected {
        assert_eq!(settings.get(key).map(String::as_str), Some(value), "{key}");
    }
}

/// Deals each head's rows so that row `i` lands beside the one that RoPE turns it with.
pub fn interleave_halves(values: &[f32], row_len: usize) -> Vec<f32> {
    let mut out = Vec::new();
    for head in values.chunks(HEAD_SIZE * row_len) {
        let (first, second) = head.split_at(head.len() / 2);
        for (a, b) in first.chunks(row_len).zip(second.chunks(row_len)) {
            out.extend([a, b].concat());
        }
    }
    out
}

pub fn transposed(values: &[f32], row_len: usize) -> Vec<f32> {
    let column = |start| values[start..].iter().step_by(row_len).copied();
    (0..row_len).flat_map(column).collect()
}

pub fn added_token(id: usize, content: &str, special: bool) -> Value {
    json!({
        "id": id, "content": content, "special": special,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    })
}

pub fn ids_by_text(tokens: &[String]) -> Value {
    tokens
        .iter()
        .enumerate()
        .map(|(id, text)| (text.clone(), id))
        .collect()
}

pub fn byte_level_step(use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex})
}

fn byte_level_tokenizer() -> Value {
    let mut tokens = byte_tokens();
    // No merge makes the last one.
    tokens.extend(["he", "Ġhe", "12", "llo"].map(String::from));
    json!({
        "added_tokens": [
            added_token(260, "<s>", true),
            added_token(261, "</s>", true),
            added_token(262, "<|turn|>", false),
            added_token(263, "<tool>", false),
        ],
        "pre_tokenizer": byte_level_step(true),
        "model": {"type": "BPE", "vocab": ids_by_text(&tokens), "merges": ["h e", "Ġ he", "1 2"]},
    })
}
