//! Small `llama` models, made from a seed, for tests that need a file but not a trained one.
// Each test binary uses its own part of this module.
#![allow(dead_code)]

use std::path::Path;

use fastrand::Rng;
use quipu::tools::{RandomWeights, Writer, quantize};
use quipu::{Array, Metadata, Source, Tensor, TensorType, Token, Value};

/// Tokens 0 to 255 are the bytes of the same value. These merges follow them.
const MERGES: [&str; 13] = [
    "Ġ t", "h e", "Ġt he", "i n", "Ġ a", "l l", "ll o", "he llo", "o r", "Ġ w", "Ġw or", "l d",
    "Ġwor ld",
];
const CONTROL_TOKENS: [&str; 3] = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

/// The start token, which is not added unless `tokenizer.ggml.add_bos_token` is set.
pub const BOS: Token = 256 + MERGES.len() as Token;
/// `<|im_start|>`.
pub const TURN_START: Token = BOS + 1;
/// `<|im_end|>`, which ends a reply.
pub const EOS: Token = BOS + 2;

pub const CHAT_TEMPLATE: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}\
    {% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/// Given a matrix's name and dimensions, row length first, supplies its type and bytes.
pub type WeightHook = Box<dyn Fn(&str, &[usize], &mut Rng) -> (TensorType, Vec<u8>)>;

/// A model with random weights, a byte-level vocabulary and a ChatML template. Set what matters:
/// `TinyModel { layers: 1, ..TinyModel::default() }.bytes()`.
pub struct TinyModel {
    pub seed: u64,
    pub layers: usize,
    pub embedding: usize,
    pub feed_forward: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub context: usize,
    /// At least 272. Any tokens after `EOS` are plain text that no merge makes.
    pub vocabulary: usize,
    /// Whether `output.weight` is left out.
    pub tied: bool,
    /// Added to the usual keys, or put in their place.
    pub extra_metadata: Vec<(String, Value)>,
    /// Added to the usual tensors, or put in their place.
    pub extra_tensors: Vec<Tensor>,
    /// Keys and tensors to leave out.
    pub omitted: Vec<String>,
    /// Makes every matrix. Norms are always F32.
    pub weights: WeightHook,
}

impl Default for TinyModel {
    fn default() -> Self {
        Self {
            seed: 1,
            layers: 2,
            embedding: 64,
            feed_forward: 96,
            heads: 4,
            kv_heads: 2,
            head_size: 16,
            context: 256,
            vocabulary: EOS as usize + 1,
            tied: false,
            extra_metadata: Vec::new(),
            extra_tensors: Vec::new(),
            omitted: Vec::new(),
            weights: random_weights(TensorType::F32),
        }
    }
}

impl TinyModel {
    /// A bidirectional model that pools by the mean, puts `BOS` and `EOS` around a text, and has
    /// the prefixes "Q:" and "D:".
    pub fn embedding() -> Self {
        Self {
            tied: true,
            ..Self::default()
        }
        .with_key("llama.attention.causal", false)
        .with_key("llama.pooling_type", 1_u32)
        .with_key("llama.embedding.query_prefix", "Q:")
        .with_key("llama.embedding.document_prefix", "D:")
        .with_key("tokenizer.ggml.add_bos_token", true)
        .with_key("tokenizer.ggml.add_eos_token", true)
    }

    /// The file of a LoRA adapter for the first layer's queries and down projection.
    pub fn adapter(&self, seed: u64) -> Vec<u8> {
        const RANK: usize = 4;
        let mut metadata = Metadata::new();
        metadata.set("general.architecture", "llama");
        metadata.set("general.type", "adapter");
        metadata.set("adapter.type", "lora");
        metadata.set("adapter.lora.alpha", RANK as f32);
        let mut rng = Rng::with_seed(seed);
        let mut tensors = Vec::new();
        for (part, columns, rows) in [
            ("attn_q", self.embedding, self.heads * self.head_size),
            ("ffn_down", self.feed_forward, self.embedding),
        ] {
            for (half, dims) in [("a", vec![columns, RANK]), ("b", vec![RANK, rows])] {
                tensors.push(self.tensor(
                    format!("blk.0.{part}.weight.lora_{half}"),
                    dims,
                    &mut rng,
                ));
            }
        }
        Writer::write_file(Vec::new(), &metadata, &tensors).unwrap()
    }

    pub fn with_key(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.extra_metadata.push((key.into(), value.into()));
        self
    }

    pub fn with_tensor(mut self, tensor: Tensor) -> Self {
        self.extra_tensors.push(tensor);
        self
    }

    pub fn with_weights(
        mut self,
        hook: impl Fn(&str, &[usize], &mut Rng) -> (TensorType, Vec<u8>) + 'static,
    ) -> Self {
        self.weights = Box::new(hook);
        self
    }

    /// Leaves out a key or a tensor.
    pub fn without(mut self, name: &str) -> Self {
        self.omitted.push(name.into());
        self
    }

    pub fn metadata(&self) -> Metadata {
        let mut metadata = Metadata::new();
        metadata.set("general.architecture", "llama");
        metadata.set("general.name", "Tiny");
        for (key, count) in [
            ("block_count", self.layers),
            ("context_length", self.context),
            ("embedding_length", self.embedding),
            ("feed_forward_length", self.feed_forward),
            ("attention.head_count", self.heads),
            ("attention.head_count_kv", self.kv_heads),
            ("attention.key_length", self.head_size),
            ("attention.value_length", self.head_size),
            ("rope.dimension_count", self.head_size),
            ("vocab_size", self.vocabulary),
        ] {
            metadata.set(format!("llama.{key}"), count as u32);
        }
        metadata.set("llama.rope.freq_base", 10_000_f32);
        metadata.set("llama.attention.layer_norm_rms_epsilon", 1e-5_f32);
        self.add_vocabulary(&mut metadata);
        for (key, value) in &self.extra_metadata {
            metadata.set(key, value.clone());
        }
        for key in &self.omitted {
            metadata.remove(key);
        }
        metadata
    }

    fn add_vocabulary(&self, metadata: &mut Metadata) {
        const NORMAL: i32 = 1;
        const CONTROL: i32 = 3;
        let mut tokens = byte_tokens();
        tokens.extend(MERGES.map(|merge| merge.replace(' ', "")));
        tokens.extend(CONTROL_TOKENS.map(String::from));
        assert!(self.vocabulary >= tokens.len());
        tokens.extend((tokens.len()..self.vocabulary).map(|id| format!("word{id}")));
        let mut types = vec![NORMAL; tokens.len()];
        types[BOS as usize..=EOS as usize].fill(CONTROL);

        metadata.set("tokenizer.ggml.model", "gpt2");
        metadata.set("tokenizer.ggml.pre", "gpt-2");
        metadata.set("tokenizer.ggml.tokens", Array::from_strings(tokens));
        metadata.set("tokenizer.ggml.token_type", Array::from_numbers(&types));
        metadata.set("tokenizer.ggml.merges", Array::from_strings(MERGES));
        metadata.set("tokenizer.ggml.bos_token_id", BOS);
        metadata.set("tokenizer.ggml.eos_token_id", EOS);
        metadata.set("tokenizer.ggml.add_bos_token", false);
        metadata.set("tokenizer.chat_template", CHAT_TEMPLATE);
    }

    pub fn tensors(&self) -> Vec<Tensor> {
        let width = self.embedding;
        let queries = self.heads * self.head_size;
        let keys = self.kv_heads * self.head_size;
        let mut shapes = vec![("token_embd".to_owned(), vec![width, self.vocabulary])];
        for layer in 0..self.layers {
            let layer_shapes = [
                ("attn_norm", vec![width]),
                ("attn_q", vec![width, queries]),
                ("attn_k", vec![width, keys]),
                ("attn_v", vec![width, keys]),
                ("attn_output", vec![queries, width]),
                ("ffn_norm", vec![width]),
                ("ffn_gate", vec![width, self.feed_forward]),
                ("ffn_up", vec![width, self.feed_forward]),
                ("ffn_down", vec![self.feed_forward, width]),
            ];
            shapes.extend(layer_shapes.map(|(name, dims)| (format!("blk.{layer}.{name}"), dims)));
        }
        shapes.push(("output_norm".into(), vec![width]));
        if !self.tied {
            shapes.push(("output".into(), vec![width, self.vocabulary]));
        }

        let mut rng = Rng::with_seed(self.seed);
        let mut tensors: Vec<_> = shapes
            .into_iter()
            .map(|(name, dims)| self.tensor(format!("{name}.weight"), dims, &mut rng.fork()))
            .collect();
        for extra in &self.extra_tensors {
            tensors.retain(|tensor| tensor.name != extra.name);
            tensors.push(extra.clone());
        }
        tensors.retain(|tensor| !self.omitted.contains(&tensor.name));
        tensors
    }

    fn tensor(&self, name: String, dims: Vec<usize>, rng: &mut Rng) -> Tensor {
        if let [len] = dims[..] {
            let gains: Vec<_> = (0..len).map(|_| 0.75 + rng.f32() / 2.0).collect();
            return f32_tensor(&name, &dims, &gains);
        }
        let (ty, data) = (self.weights)(&name, &dims, rng);
        let data = data.into();
        Tensor {
            name,
            ty,
            dims,
            data,
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        Writer::write_file(Vec::new(), &self.metadata(), &self.tensors()).unwrap()
    }

    pub fn source(&self) -> Source {
        Source::Memory(vec![self.bytes().into()])
    }

    pub fn write(&self, path: impl AsRef<Path>) {
        std::fs::write(path, self.bytes()).unwrap();
    }

    /// The files of the model split `count` ways.
    pub fn split(&self, count: u16) -> Vec<Vec<u8>> {
        let tensors = self.tensors();
        let boundary = |index: u16| tensors.len() * usize::from(index) / usize::from(count);
        let part = |index: u16| {
            let mut metadata = if index == 0 {
                self.metadata()
            } else {
                Metadata::new()
            };
            metadata.set_split(index, count, tensors.len() as i32);
            let share = &tensors[boundary(index)..boundary(index + 1)];
            Writer::write_file(Vec::new(), &metadata, share).unwrap()
        };
        (0..count).map(part).collect()
    }
}

/// Matrices of F32, F16, BF16 or Q8_0 that keep activations near unit size. A seed gives the same
/// values in each type, before rounding.
pub fn random_weights(ty: TensorType) -> WeightHook {
    Box::new(move |_, dims, rng| {
        let bound = (3.0 / dims[0] as f32).sqrt();
        let len = dims.iter().product();
        let values: Vec<_> = (0..len).map(|_| (rng.f32() * 2.0 - 1.0) * bound).collect();
        let mut bytes = vec![0; ty.row_bytes(len).unwrap()];
        quantize(ty, &values, &mut bytes).unwrap();
        (ty, bytes)
    })
}

/// Matrices of any supported type that keep activations near unit size.
pub fn weights_of_any_type(ty: TensorType) -> WeightHook {
    let pool = RandomWeights::new(ty, 1.0 / 16.0, &mut Rng::with_seed(ty.id().into())).unwrap();
    Box::new(move |_, dims, rng| (ty, pool.draw(dims.iter().product(), rng).unwrap()))
}

pub fn f32_tensor(name: &str, dims: &[usize], values: &[f32]) -> Tensor {
    let bytes: Vec<u8> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    Tensor {
        name: name.into(),
        ty: TensorType::F32,
        dims: dims.to_vec(),
        data: bytes.into(),
    }
}

/// GPT-2's spelling of each byte: itself if printable, or else the next character from U+0100.
pub fn byte_tokens() -> Vec<String> {
    let mut stand_ins = '\u{100}'..;
    let spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    (0..=255).map(spell).map(String::from).collect()
}
