//! Files and calls that are wrong get an error that names the cause.

use quipu::{
    Context, ContextOptions, Error, ErrorKind, LoadOptions, Model, Source, Tensor, TensorType,
};

use crate::common::{TinyModel, f32_tensor};
use crate::load;

#[track_caller]
pub fn assert_names(error: Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        words.iter().all(|word| error.message().contains(word)),
        "{error}"
    );
}

#[test]
fn a_model_that_cannot_run_is_refused_at_load() {
    use ErrorKind::{Malformed, Unsupported};
    let tiny = TinyModel::default;
    let integers = Tensor {
        ty: TensorType::I32,
        ..f32_tensor("output_norm.weight", &[64], &[0.0; 64])
    };
    let cases: [(TinyModel, ErrorKind, &[&str]); 15] = [
        (
            tiny().with_key("general.architecture", "mamba"),
            Unsupported,
            &["'mamba'", "llama"],
        ),
        (
            tiny().with_key("tokenizer.ggml.pre", "novel"),
            Unsupported,
            &["novel"],
        ),
        (
            tiny().with_key("llama.rope.scaling.type", "spiral"),
            Unsupported,
            &["'spiral'"],
        ),
        (
            tiny().with_key("llama.expert_count", 8_u32),
            Malformed,
            &["blk.0.ffn_gate_exps.weight", "[64, 96, 8]"],
        ),
        (
            tiny().with_tensor(integers),
            Unsupported,
            &["output_norm.weight", "I32"],
        ),
        (
            tiny().with_tensor(f32_tensor("blk.0.extra", &[1], &[0.0])),
            Unsupported,
            &["blk.0.extra"],
        ),
        (
            tiny().without("blk.1.ffn_up.weight"),
            Malformed,
            &["blk.1.ffn_up.weight", "[64, 96]"],
        ),
        (
            tiny().without("llama.block_count"),
            Malformed,
            &["llama.block_count"],
        ),
        (
            tiny().with_key("llama.feed_forward_length", 32_u32),
            Malformed,
            &["[64, 96]", "[64, 32]"],
        ),
        (
            tiny().with_key("llama.block_count", 1000_u32),
            Malformed,
            &["blk.2."],
        ),
        (
            tiny().with_key("llama.attention.head_count", 0_u32),
            Malformed,
            &["head_count is 0"],
        ),
        (
            tiny().with_key("llama.attention.head_count_kv", 3_u32),
            Malformed,
            &["4 attention heads", "3"],
        ),
        (
            tiny().with_key("llama.rope.dimension_count", 18_u32),
            Malformed,
            &["dimension_count is 18"],
        ),
        (
            tiny().with_key("llama.rope.freq_base", -1_f32),
            Malformed,
            &["base", "-1"],
        ),
        (
            TinyModel {
                tied: true,
                ..tiny()
            }
            .with_tensor(f32_tensor("token_embd.weight", &[64, 2], &[0.0; 128])),
            Malformed,
            &["272 tokens", "have 2"],
        ),
    ];
    for (tiny, kind, words) in cases {
        assert_names(
            Model::load(tiny.source(), LoadOptions::default()).unwrap_err(),
            kind,
            words,
        );
    }
}

#[test]
fn options_out_of_range_are_refused() {
    let model = load(&TinyModel::default());
    let refused = |change: fn(&mut ContextOptions), words: &[&str]| {
        let mut options = ContextOptions::default();
        change(&mut options);
        assert_names(
            Context::new(&model, &options).unwrap_err(),
            ErrorKind::InvalidArgument,
            words,
        );
    };
    refused(
        |options| options.context_len = Some(0),
        &["context length is 0"],
    );
    refused(
        |options| options.context_len = Some(usize::MAX),
        &["context length"],
    );
    refused(|options| options.batch_len = 0, &["batch length"]);
    refused(
        |options| options.batch_threads = 100_000,
        &["100000 threads"],
    );
    refused(
        |options| options.rope_factor = Some(f32::NAN),
        &["scaling factor", "NaN"],
    );

    let vocabulary = Model::load_vocabulary(TinyModel::default().source()).unwrap();
    let error = Context::new(&vocabulary, &ContextOptions::default()).unwrap_err();
    assert_names(error, ErrorKind::InvalidArgument, &["vocabulary"]);
}

#[test]
fn the_default_context_is_the_trained_length_up_to_4096() {
    for (trained, expected) in [(300, 300), (131_072, 4096)] {
        let model = load(&TinyModel {
            context: trained,
            ..TinyModel::default()
        });
        assert_eq!(
            Context::new(&model, &ContextOptions::default())
                .unwrap()
                .capacity(),
            expected
        );
    }
}

#[test]
fn a_refused_decode_changes_nothing() {
    let model = load(&TinyModel::default());
    let [mut context, mut untroubled] =
        [(); 2].map(|()| Context::new(&model, &ContextOptions::default()).unwrap());
    assert_names(
        context.last_logits().unwrap_err(),
        ErrorKind::InvalidArgument,
        &["no logits"],
    );
    context.decode(&[1, 2, 3]).unwrap();
    untroubled.decode(&[1, 2, 3]).unwrap();

    assert_names(
        context.decode(&[4; 254]).unwrap_err(),
        ErrorKind::ContextFull,
        &["254", "256", "3"],
    );
    assert_names(
        context.decode(&[4, 272]).unwrap_err(),
        ErrorKind::InvalidArgument,
        &["token 272", "index 1"],
    );
    assert_names(
        context.decode(&[]).unwrap_err(),
        ErrorKind::InvalidArgument,
        &["no tokens"],
    );
    assert_names(
        context.decode_with_outputs(&[4], 2).unwrap_err(),
        ErrorKind::InvalidArgument,
        &["2 of 1"],
    );
    assert_eq!((context.len(), context.logits()), (3, untroubled.logits()));

    context.decode(&[4; 253]).unwrap();
    untroubled.decode(&[4; 253]).unwrap();
    assert_eq!(context.logits(), untroubled.logits());
}

#[test]
fn a_later_nan_does_not_reach_earlier_tokens() {
    let mut embeddings: Vec<f32> = (0..64 * 272).map(|index| (index as f32).sin()).collect();
    embeddings[64 * 9] = f32::NAN;
    let model = load(&TinyModel::default().with_tensor(f32_tensor(
        "token_embd.weight",
        &[64, 272],
        &embeddings,
    )));
    let mut context = Context::new(&model, &ContextOptions::default()).unwrap();
    context.decode_with_outputs(&[1, 2, 3, 9, 4], 5).unwrap();
    let (before, after) = context.logits().split_at(3 * 272);
    assert!(
        before.iter().all(|logit| logit.is_finite()) && after.iter().all(|logit| logit.is_nan())
    );
    context.truncate(2);
    context.decode(&[5]).unwrap();
    assert!(context.logits().iter().all(|logit| logit.is_finite()));
}

#[test]
fn damaged_files_give_an_error_or_run() {
    let tiny = TinyModel {
        layers: 1,
        ..TinyModel::default()
    }
    .without("tokenizer.ggml.tokens")
    .without("tokenizer.ggml.token_type")
    .without("tokenizer.ggml.model");
    let whole = tiny.bytes();
    let header = whole.len()
        - tiny
            .tensors()
            .iter()
            .map(|tensor| tensor.data.len())
            .sum::<usize>();
    let mut rng = fastrand::Rng::with_seed(10);
    let mut ran = 0;
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        bytes[rng.usize(..header)] = rng.choice([0, 1, 2, 8, 0x7f, 0xff]).unwrap();
        let Ok(model) = Model::load(Source::Memory(vec![bytes.into()]), LoadOptions::default())
        else {
            continue;
        };
        let mut options = ContextOptions::default();
        options.threads = 1;
        if let Ok(mut context) = Context::new(&model, &options) {
            ran += usize::from(
                context
                    .decode(&[0, 1])
                    .and_then(|()| context.decode(&[0]))
                    .is_ok(),
            );
        }
    }
    assert!((100..2900).contains(&ran), "{ran}");
}
