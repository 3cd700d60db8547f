//! LoRA adapters against models that have the same change merged into their weights.

use fastrand::Rng;
use quipu::tools::Writer;
use quipu::{
    Adapter, Array, Context, ContextOptions, EmbedOptions, Embedder, EmbedderOptions, ErrorKind,
    Metadata, Model, Source, Tensor, TensorType, Token, dequantize,
};

use crate::bad_input::assert_names;
use crate::common::{TinyModel, f32_tensor};
use crate::editable::Editable as File;
use crate::fixture::Fixture;

const TOKENS: [Token; 9] = [5, 51, 12, 40, 5, 59, 23, 44, 30];
const ALPHA: f32 = 6.0;

/// Tensors of several rows that an adapter cannot change.
const FIXED: [&str; 4] = ["conv1d.", ".conv.", "position_embd", "token_types"];

/// Both passes round their cache to f16, but a value near a tie may go either way.
const CLOSE: f32 = 3e-3;

fn values(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.element_count()];
    dequantize(tensor.ty, &tensor.data, &mut values).unwrap();
    values
}

fn random(name: &str, dims: &[usize], size: f32, rng: &mut Rng) -> Tensor {
    let values = (0..dims.iter().product()).map(|_| (2.0 * rng.f32() - 1.0) * size);
    f32_tensor(name, dims, &values.collect::<Vec<_>>())
}

fn transposed(tensor: &Tensor, name: &str) -> Tensor {
    let (columns, rows, values) = (tensor.dims[0], tensor.dims[1], values(tensor));
    let turned = (0..values.len()).map(|at| values[at % rows * columns + at / rows]);
    f32_tensor(name, &[rows, columns], &turned.collect::<Vec<_>>())
}

/// Sets the rows of `name` in `file` apart as `parts`, each with its number of rows.
fn cut(file: &mut File, name: &str, parts: &[(String, usize)]) {
    let (dims, values) = file.take(name).unwrap();
    let columns = dims[0];
    let mut rest = &values[..];
    for (name, rows) in parts {
        let own = rest.split_off(..rows * columns).unwrap();
        file.put(name, &[columns, *rows], own);
    }
    assert!(rest.is_empty());
}

impl File {
    fn tiny(tiny: &TinyModel) -> Self {
        Self {
            metadata: tiny.metadata(),
            tensors: tiny.tensors(),
        }
    }

    fn source(&self) -> Source {
        let bytes = Writer::write_file(Vec::new(), &self.metadata, &self.tensors).unwrap();
        Source::Memory(vec![bytes.into()])
    }

    fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors.iter().find(|tensor| tensor.name == name)
    }

    /// Gives a tied model an output matrix of its own, which changes nothing.
    fn untied(&self) -> Self {
        let mut model = self.clone();
        if self.tensor("output.weight").is_none() {
            model.tensors.push(Tensor {
                name: "output.weight".into(),
                ..self.tensor("token_embd.weight").unwrap().clone()
            });
        }
        model
    }

    /// An adapter for each of this model's matrices that `wanted` accepts, with ranks that differ.
    fn adapter(&self, seed: u64, wanted: impl Fn(&str) -> bool) -> Self {
        let (mut metadata, mut tensors) = (Metadata::new(), Vec::new());
        let family = self.metadata.get("general.architecture").unwrap();
        metadata.set("general.architecture", family.clone());
        metadata.set("general.type", "adapter");
        metadata.set("adapter.type", "lora");
        metadata.set("adapter.lora.alpha", ALPHA);
        let mut rng = Rng::with_seed(seed);
        for tensor in &self.tensors {
            let Tensor { name, dims, .. } = tensor;
            let is_fixed = FIXED.iter().any(|part| name.contains(part));
            if dims.len() < 2 || is_fixed || !wanted(name) {
                continue;
            }
            let rank = rng.usize(2..7);
            let (mut a, mut b) = (dims.clone(), dims.clone());
            (a[1], b[0]) = (rank, rank);
            if name.ends_with("token_embd.weight") {
                (a, b) = (vec![rank, dims[1]], vec![rank, dims[0]]);
            } else if dims.len() == 3 && rng.bool() {
                a[2] = 1;
            }
            let size = values(tensor)
                .iter()
                .fold(0.0, |size, value| value.abs().max(size));
            tensors.push(random(&format!("{name}.lora_a"), &a, size, &mut rng));
            tensors.push(random(&format!("{name}.lora_b"), &b, 0.1, &mut rng));
        }
        Self { metadata, tensors }
    }

    fn merged(mut self, adapter: &Self, scale: f32) -> Self {
        for tensor in &mut self.tensors {
            let factor = |suffix| {
                adapter
                    .tensor(&format!("{}.lora_{suffix}", tensor.name))
                    .cloned()
            };
            let (Some(mut a), Some(mut b)) = (factor('a'), factor('b')) else {
                continue;
            };
            if tensor.name.ends_with("token_embd.weight") {
                (a, b) = (transposed(&b, ""), a);
            }
            let (columns, rows, rank) = (tensor.dims[0], tensor.dims[1], b.dims[0]);
            let (a, b, mut weights) = (values(&a), values(&b), values(tensor));
            for (row, (weights, b)) in weights.chunks_mut(columns).zip(b.chunks(rank)).enumerate() {
                let a = &a[row / rows * rank * columns % a.len()..];
                for (a, b) in a.chunks(columns).zip(b) {
                    let factor = scale * ALPHA / rank as f32 * b;
                    weights
                        .iter_mut()
                        .zip(a)
                        .for_each(|(weight, a)| *weight += factor * a);
                }
            }
            *tensor = f32_tensor(&tensor.name, &tensor.dims, &weights);
        }
        self
    }
}

/// Each token's logits, or the vectors of two texts.
fn outputs(model: &Model, adapters: &[(&File, f32)], batch_len: usize, threads: usize) -> Vec<f32> {
    let load = |(file, _): &(&File, f32)| Adapter::load(model, file.source()).unwrap();
    let loaded: Vec<_> = adapters.iter().map(load).collect();
    let scales = adapters.iter().map(|&(_, scale)| scale);
    let applied: Vec<_> = loaded.iter().zip(scales).collect();
    if !model.can_generate() {
        let mut options = EmbedderOptions::default();
        (options.token_limit, options.threads) = (Some(TOKENS.len()), threads);
        let mut embedder = Embedder::new(model, &options).unwrap();
        embedder.set_adapters(&applied).unwrap();
        let texts = [&TOKENS[..], &TOKENS[4..]];
        return embedder
            .embed_tokens(&texts, &EmbedOptions::default())
            .unwrap();
    }
    let mut options = ContextOptions::default();
    (options.batch_len, options.threads) = (batch_len, threads);
    (options.context_len, options.oversubscribe) = (Some(64), true);
    let mut context = Context::new(model, &options).unwrap();
    context.set_adapters(&applied).unwrap();
    // The context keeps its adapters alive.
    drop(loaded);
    context.decode_with_outputs(&TOKENS, TOKENS.len()).unwrap();
    context.logits().to_vec()
}

fn logits(model: &File, adapters: &[(&File, f32)]) -> Vec<f32> {
    outputs(&model.load().unwrap(), adapters, TOKENS.len(), 1)
}

fn distance(ours: &[f32], expected: &[f32]) -> f32 {
    let error: f32 = ours
        .iter()
        .zip(expected)
        .map(|(a, b)| (a - b).powi(2))
        .sum();
    (error / expected.iter().map(|x| x * x).sum::<f32>()).sqrt()
}

#[test]
fn two_adapters_change_every_matrix_of_every_family() {
    for fixture in Fixture::tiny(|fixture| fixture.base.is_none()) {
        let (name, base) = (&fixture.name, File::new(&fixture.name));
        let model = base.load().unwrap();
        let untied = if model.can_generate() {
            base.untied()
        } else {
            base
        };
        let first = untied.adapter(1, |_| true);
        let second = untied.adapter(2, |name| name.len() % 2 == 0);
        let adapters = [(&first, 0.5), (&second, -0.75)];
        let expected = logits(&untied.merged(&first, 0.5).merged(&second, -0.75), &[]);
        let ours = outputs(&model, &adapters, TOKENS.len(), 3);
        let [error, change] =
            [&ours, &outputs(&model, &[], TOKENS.len(), 1)].map(|ours| distance(ours, &expected));
        assert!(
            error < CLOSE && change > 10.0 * CLOSE,
            "{name}: {error}, {change}"
        );
        assert!(outputs(&model, &adapters, 1, 2) == ours, "{name}");
    }
}

#[test]
fn each_matrix_can_change_alone() {
    let base = File::tiny(&TinyModel {
        layers: 1,
        tied: true,
        ..TinyModel::default()
    });
    let (untied, unchanged) = (base.untied(), logits(&base, &[]));
    for tensor in untied
        .tensors
        .iter()
        .filter(|tensor| tensor.dims.len() == 2)
    {
        let adapter = untied.adapter(3, |name| name == tensor.name);
        let expected = logits(&untied.clone().merged(&adapter, 4.0), &[]);
        let [error, change] =
            [&logits(&base, &[(&adapter, 4.0)]), &unchanged].map(|ours| distance(ours, &expected));
        assert!(
            error < CLOSE && change > 10.0 * CLOSE,
            "{}: {error}, {change}",
            tensor.name
        );
        assert!(logits(&base, &[(&adapter, 0.0)]) == unchanged);
    }
}

#[test]
fn a_stored_scale_does_not_multiply_the_change() {
    const NAME: &str = "blk.0.ffn_down.weight";
    let plain = File::tiny(&TinyModel::default());
    let mut scaled = plain.clone();
    let (dims, weights) = scaled.take(NAME).unwrap();
    let larger: Vec<_> = weights.iter().map(|weight| 4.0 * weight).collect();
    scaled.put(NAME, &dims, &larger);
    scaled.put("blk.0.ffn_down.scale", &[1], &[0.25]);
    let adapter = plain.adapter(4, |name| name == NAME);
    assert!(logits(&scaled, &[(&adapter, 1.0)]) == logits(&plain, &[(&adapter, 1.0)]));
}

#[test]
fn a_model_and_its_adapter_may_each_stack_queries_keys_and_values() {
    let names = |suffix: &str| {
        [("q", 64), ("k", 32), ("v", 32)]
            .map(|(part, rows)| (format!("blk.0.attn_{part}.weight{suffix}"), rows))
    };
    let mut apart = File::tiny(&TinyModel::default());
    let rows = names("")
        .map(|(name, _)| apart.take(&name).unwrap().1)
        .concat();
    apart.put("blk.0.attn_qkv.weight", &[64, 128], &rows);
    let stacked = apart.clone();
    cut(&mut apart, "blk.0.attn_qkv.weight", &names(""));

    let one = stacked.adapter(5, |name| name.contains("qkv"));
    let mut three = one.clone();
    cut(
        &mut three,
        "blk.0.attn_qkv.weight.lora_b",
        &names(".lora_b"),
    );
    let (dims, a) = three.take("blk.0.attn_qkv.weight.lora_a").unwrap();
    for (name, _) in names(".lora_a") {
        three.put(&name, &dims, &a);
    }

    let expected = logits(&stacked.clone().merged(&one, 3.0), &[]);
    for model in [&stacked, &apart] {
        assert!(distance(&logits(model, &[]), &expected) > 10.0 * CLOSE);
        for adapter in [&one, &three] {
            assert!(distance(&logits(model, &[(adapter, 3.0)]), &expected) < CLOSE);
        }
    }
    three.tensors.extend(one.tensors);
    let error = Adapter::load(&stacked.load().unwrap(), three.source()).unwrap_err();
    assert_names(error, ErrorKind::Malformed, &["attn_qkv", "two names"]);
}

#[test]
fn no_alpha_means_a_scale_of_one_and_norms_are_ignored() {
    let base = File::tiny(&TinyModel::default());
    let mut adapter = base.adapter(6, |name| name == "blk.1.ffn_up.weight");
    let rank = adapter.tensors[1].dims[0] as f32;
    let expected = logits(&base, &[(&adapter, 1.0)]);
    adapter.put("blk.1.ffn_norm.weight", &[64], &[9.0]);
    adapter.metadata.set("adapter.lora.alpha", 0_f32);
    assert!(logits(&base, &[(&adapter, ALPHA / rank)]) == expected);
    adapter.metadata.remove("adapter.lora.alpha");
    assert!(logits(&base, &[(&adapter, ALPHA / rank)]) == expected);
}

#[test]
fn an_adapter_that_does_not_suit_the_model_is_refused_at_load() {
    use ErrorKind::{InvalidArgument, Malformed, Unsupported};
    let base = File::tiny(&TinyModel::default());
    let (model, good) = (
        base.load().unwrap(),
        base.adapter(7, |name| name == "blk.0.attn_q.weight"),
    );
    let keyed = |key: &str, value: quipu::Value| {
        let mut file = good.clone();
        file.metadata.set(key, value);
        file
    };
    let holding = |tensors: &[(&str, &[usize])]| {
        let tensor =
            |&(name, dims): &(&str, &[usize])| random(name, dims, 1.0, &mut Rng::with_seed(1));
        File {
            tensors: tensors.iter().map(tensor).collect(),
            ..good.clone()
        }
    };
    let pair = |name: &str, a: &[usize], b: &[usize]| {
        holding(&[
            (&format!("{name}.weight.lora_a"), a),
            (&format!("{name}.weight.lora_b"), b),
        ])
    };
    let mut integers = good.clone();
    integers.tensors[0].ty = TensorType::I32;
    let activated = Array::from_numbers(&[1_u32, 2]).into();
    let cases: [(File, ErrorKind, &[&str]); 18] = [
        (
            base.clone(),
            InvalidArgument,
            &["not an adapter", "'model'"],
        ),
        (
            keyed("general.architecture", "qwen3".into()),
            InvalidArgument,
            &["'qwen3'", "'llama'"],
        ),
        (keyed("adapter.type", "ia3".into()), Unsupported, &["'ia3'"]),
        (
            keyed("adapter.alora.invocation_tokens", activated),
            Unsupported,
            &["activated"],
        ),
        (
            keyed("adapter.lora.alpha", f32::NAN.into()),
            Malformed,
            &["alpha", "NaN"],
        ),
        (holding(&[]), Malformed, &["no lora_a"]),
        (
            holding(&[("output.weight.lora_a", &[64, 2])]),
            Malformed,
            &["'output.weight.lora_b'"],
        ),
        (
            holding(&[("output.weight.lora_b", &[2, 272])]),
            Malformed,
            &["'output.weight.lora_a'"],
        ),
        (
            holding(&[("blk.0.attn_q.bias", &[64])]),
            Unsupported,
            &["'blk.0.attn_q.bias'"],
        ),
        (
            pair("blk.2.attn_q", &[64, 2], &[2, 64]),
            InvalidArgument,
            &["'blk.2.attn_q.weight'", "another base model"],
        ),
        (
            pair("blk.0.attn_k", &[64, 2], &[2, 64]),
            InvalidArgument,
            &["attn_k.weight.lora_b", "[2, 64]", "[2, 32]"],
        ),
        (
            pair("blk.0.attn_q", &[64, 3], &[2, 64]),
            InvalidArgument,
            &["attn_q.weight.lora_a", "[64, 2]"],
        ),
        (
            pair("blk.0.attn_q", &[64, 2, 2], &[2, 64, 2]),
            InvalidArgument,
            &["[64, 2, 2]"],
        ),
        (
            pair("token_embd", &[64, 2], &[2, 272]),
            InvalidArgument,
            &["token_embd.weight.lora_a", "[2, 272]"],
        ),
        (
            pair("blk.0.attn_q", &[64, 0], &[0, 64]),
            Unsupported,
            &["rank 0"],
        ),
        (
            pair("blk.0.attn_q", &[1], &[4097]),
            Unsupported,
            &["rank 4097", "4096"],
        ),
        (
            pair("output_norm", &[64, 2], &[2, 1]),
            Unsupported,
            &["'output_norm.weight'", "cannot change"],
        ),
        (integers, Unsupported, &["lora_a", "I32"]),
    ];
    for (file, kind, words) in cases {
        assert_names(
            Adapter::load(&model, file.source()).unwrap_err(),
            kind,
            words,
        );
    }
    let vocabulary = Model::load_vocabulary(base.source()).unwrap();
    assert_names(
        Adapter::load(&vocabulary, good.source()).unwrap_err(),
        InvalidArgument,
        &["vocabulary"],
    );
}

#[test]
fn a_refused_list_leaves_the_old_adapters() {
    let base = File::tiny(&TinyModel::default());
    let (model, file) = (base.load().unwrap(), base.adapter(8, |_| true));
    let adapter = Adapter::load(&model, file.source()).unwrap();
    let foreign = Adapter::load(&base.load().unwrap(), file.source()).unwrap();
    let mut context = Context::new(&model, &ContextOptions::default()).unwrap();
    let most = [(&adapter, 1.0 / Adapter::MAX_APPLIED as f32); Adapter::MAX_APPLIED];
    context.set_adapters(&most).unwrap();
    for (list, words) in [
        (
            vec![(&adapter, 1.0), (&foreign, 0.0)],
            ["adapter 1", "another model"],
        ),
        (vec![(&adapter, f32::INFINITY)], ["adapter 0", "inf"]),
        (
            vec![(&adapter, 1.0); Adapter::MAX_APPLIED + 1],
            ["65", "64"],
        ),
    ] {
        assert_names(
            context.set_adapters(&list).unwrap_err(),
            ErrorKind::InvalidArgument,
            &words,
        );
    }
    context.decode_with_outputs(&TOKENS, TOKENS.len()).unwrap();
    assert!(distance(context.logits(), &logits(&base, &[(&file, 1.0)])) < CLOSE);
}

#[test]
fn a_skipped_tensor_may_be_named_only_if_its_weights_have_no_effect() {
    let with = |fixture: &str, name: &str| {
        let mut base = File::new(fixture);
        assert!(base.tensor(name).is_none());
        base.put(name, &[4, 4], &[1.0]);
        (base.adapter(9, |own| own == name), base)
    };
    let gemma = File::new("gemma4");
    let layers = gemma.size("block_count");
    let (adapter, base) = with("gemma4", &format!("blk.{}.attn_k.weight", layers - 1));
    assert!(logits(&base, &[(&adapter, 1.0)]) == logits(&gemma, &[]));

    let (adapter, base) = with("deepseek2", "blk.0.attn_kv_b.weight");
    let error = Adapter::load(&base.load().unwrap(), adapter.source()).unwrap_err();
    assert_names(error, ErrorKind::Unsupported, &["'blk.0.attn_kv_b.weight'"]);
}
