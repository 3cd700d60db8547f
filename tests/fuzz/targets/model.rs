//! A GGUF file, from its header to a first token or vector.
//!
//! The input is a byte of flags and then the start of a file. Fixed weights follow it, since a fuzzer
//! would spend all its changes on them.

use std::sync::LazyLock;

use fastrand::Rng;
use quipu::{
    Adapter, EmbedOptions, Embedder, EmbedderOptions, EncodeOptions, Gguf, LoadOptions, Model,
    Result, Sampler, SamplerOptions, Source, TensorType,
};

use super::{Fixture, Target, TinyModel, context_for, is_accepted, load};

pub const TARGET: Target = Target {
    name: "model",
    seeds,
    run: |input| (input.split_first()).is_some_and(|(&flags, file)| is_accepted(run(flags, file))),
};

const NO_WEIGHTS: u8 = 1;
const TOKENIZES: u8 = 2;
const IS_ADAPTER: u8 = 4;
const WEIGHT_BYTES: usize = 1 << 20;

/// Small numbers, whether they are read as F16, as F32 or as a block's scale.
static WEIGHTS: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(1);
    // Some F32 tensors must be positive.
    let pair = |_| [rng.u16(0xa000..0xb800), rng.u16(0x2000..0x3800)].map(u16::to_le_bytes);
    (0..WEIGHT_BYTES / 4).flat_map(pair).flatten().collect()
});

static BASE: LazyLock<Model> = LazyLock::new(|| load(TinyModel::default().bytes()).unwrap());

fn seeds() -> Vec<Vec<u8>> {
    let mut files = vec![(IS_ADAPTER, TinyModel::default().adapter(1))];
    for fixture in Fixture::tiny(|fixture| fixture.base.is_none()) {
        files.push((TOKENIZES, fixture.converted(TensorType::F16)));
        files.push((0, fixture.converted(TensorType::Q8_0)));
    }
    let start = |(flags, file): (u8, Vec<u8>)| {
        let source = Source::Memory(vec![file.clone().into()]);
        let gguf = Gguf::open(source, LoadOptions::default()).unwrap();
        let weights: usize = gguf.tensors().iter().map(|tensor| tensor.data.len()).sum();
        let seed = [&[flags], &file[..file.len() - weights]].concat();
        (weights < WEIGHT_BYTES && seed.len() < 32 << 10).then_some(seed)
    };
    files.into_iter().filter_map(start).collect()
}

fn run(flags: u8, start: &[u8]) -> Result<()> {
    let has_weights = flags & NO_WEIGHTS == 0;
    let file = [start, if has_weights { &WEIGHTS } else { &[] }].concat();
    if flags & IS_ADAPTER != 0 {
        let adapter = Adapter::load(&BASE, Source::Memory(vec![file.into()]))?;
        let mut context = context_for(&BASE)?;
        context.set_adapters(&[(&adapter, 1.0)])?;
        return context.decode(&[1, 2]);
    }
    let model = match has_weights {
        true => load(file)?,
        false => Model::load_header(Source::Memory(vec![file.into()]))?,
    };
    if flags & TOKENIZES != 0 {
        let options = EncodeOptions::PLAIN
            .adding_special(true)
            .parsing_special(true);
        let tokens = (model.tokenizer()?).encode("Hi,  e\u{301} 𠮷 12\n<s><|im_end|>", options)?;
        model.tokenizer()?.decode(&tokens, true)?;
    }
    if !model.can_generate() {
        let mut options = EmbedderOptions::default();
        (options.token_limit, options.threads) = (Some(16), 1);
        let mut embedder = Embedder::new(&model, &options)?;
        return (embedder.embed_tokens(&[&[0, 1], &[2]], &EmbedOptions::default())).map(drop);
    }
    let mut context = context_for(&model)?;
    context.decode(&[0, 1])?;
    let mut options = SamplerOptions::recommended(model.metadata());
    options.seed = Some(1);
    let token = Sampler::new(&options)?.sample(context.logits())?;
    context.decode(&[token])
}
