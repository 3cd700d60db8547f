//! Embedders. `tests/families` compares each embedding family with `transformers`.

use fastrand::Rng;
use quipu::{
    Context, ContextOptions, EmbedOptions, Embedder, EmbedderOptions, ErrorKind, Pooling, Prefix,
    SplitOptions, Token,
};

use crate::common::{BOS, EOS, TURN_START, TinyModel, f32_tensor};
use crate::load;

const WIDTH: usize = 64;
const POOLINGS: [Pooling; 3] = [Pooling::Mean, Pooling::First, Pooling::Last];

fn embedder(tiny: &TinyModel, change: impl FnOnce(&mut EmbedderOptions)) -> Embedder {
    let mut options = EmbedderOptions::default();
    options.threads = 1;
    change(&mut options);
    Embedder::new(&load(tiny), &options).unwrap()
}

fn options<'a>(change: impl FnOnce(&mut EmbedOptions<'a>)) -> EmbedOptions<'a> {
    let mut options = EmbedOptions::default();
    change(&mut options);
    options
}

fn random_tokens(len: usize, rng: &mut Rng) -> Vec<Token> {
    (0..len).map(|_| rng.u32(..BOS)).collect()
}

fn bits(vectors: &[f32]) -> Vec<u32> {
    vectors.iter().map(|x| x.to_bits()).collect()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32]) {
    assert_eq!(got.len(), expected.len());
    for (got, expected) in got.iter().zip(expected) {
        assert!((got - expected).abs() < 1e-5, "{got} is not {expected}");
    }
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: quipu::Result<T>, kind: ErrorKind, words: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(
            error.message().contains(word),
            "'{word}' is not in: {error}"
        );
    }
}

#[test]
fn a_vector_pools_the_final_states_and_is_cut_before_it_is_normalized() {
    // With this output matrix, a context's first logits are the final state.
    let tiny = TinyModel::default();
    let identity = (0..tiny.vocabulary * WIDTH).map(|at| f32::from(at / WIDTH == at % WIDTH));
    let output = f32_tensor(
        "output.weight",
        &[WIDTH, tiny.vocabulary],
        &Vec::from_iter(identity),
    );
    let tiny = tiny.with_tensor(output);
    let tokens = random_tokens(23, &mut Rng::with_seed(1));
    let mut context = Context::new(&load(&tiny), &ContextOptions::default()).unwrap();
    context.decode_with_outputs(&tokens, tokens.len()).unwrap();
    let states = Vec::from_iter(
        context
            .logits()
            .chunks(tiny.vocabulary)
            .map(|row| &row[..WIDTH]),
    );
    let mean = Vec::from_iter((0..WIDTH).map(|at| states.iter().map(|s| s[at] / 23.0).sum()));

    for (pooling, expected) in POOLINGS.into_iter().zip([&mean, states[0], states[22]]) {
        let mut embedder = embedder(&tiny, |o| (o.pooling, o.batch_len) = (Some(pooling), 5));
        let mut embed = |options| embedder.embed_tokens(&[&tokens], &options).unwrap();
        assert_close(&embed(options(|o| o.normalize = false)), expected);
        for len in [WIDTH, 10] {
            let size = expected[..len].iter().map(|x| x * x).sum::<f32>().sqrt();
            let unit = Vec::from_iter(expected[..len].iter().map(|x| x / size));
            assert_close(&embed(options(|o| o.dimensions = Some(len))), &unit);
        }
    }
}

#[test]
fn a_vector_has_the_same_bits_alone_and_in_any_batch() {
    let mut rng = Rng::with_seed(2);
    for is_causal in [true, false] {
        let tiny = TinyModel::embedding().with_key("llama.attention.causal", is_causal);
        // More one-token texts than a pass takes, and lengths around a page's.
        let lens = [
            vec![3, 0, 64, 17, 130, 0, 65, 9, 40, 30],
            vec![1; 70],
            vec![63, 2],
        ]
        .concat();
        let texts = Vec::from_iter(lens.iter().map(|&len| random_tokens(len, &mut rng)));
        let texts = Vec::from_iter(texts.iter().map(Vec::as_slice));
        let defaults = EmbedOptions::default();
        for (pooling, batch_len) in POOLINGS.into_iter().zip([7, 100, 33]) {
            let mut plain = embedder(&tiny, |o| o.pooling = Some(pooling));
            let alone = texts
                .iter()
                .map(|text| plain.embed_tokens(&[text], &defaults).unwrap());
            let alone = bits(&Vec::from_iter(alone).concat());
            let odd = embedder(&tiny, |o| {
                (o.pooling, o.batch_len, o.token_limit) = (Some(pooling), batch_len, Some(130));
                (o.threads, o.oversubscribe) = (3, true);
            });
            for mut embedder in [plain, odd] {
                let together = embedder.embed_tokens(&texts, &defaults).unwrap();
                assert!(
                    bits(&together) == alone,
                    "{embedder:?}, causal: {is_causal}"
                );
                assert_eq!(embedder.token_counts(), lens);
            }
        }
    }
}

#[test]
fn a_bidirectional_text_is_whole_in_one_pass_however_small_the_batch() {
    let tiny = TinyModel::embedding();
    let mut embedder = embedder(&tiny, |o| {
        (o.pooling, o.batch_len) = (Some(Pooling::First), 1)
    });
    let vectors = embedder.embed(&["a b c d e", "a b c d f"], &EmbedOptions::default());
    let vectors = vectors.unwrap();
    assert_ne!(vectors[..WIDTH], vectors[WIDTH..]);
}

#[test]
fn a_prefix_is_the_callers_or_the_files_and_everything_stays_text() {
    let mut embedder = embedder(&TinyModel::embedding(), |_| {});
    for (prefix, before) in [
        (Prefix::None, ""),
        (Prefix::Query, "Q:"),
        (Prefix::Document, "D:"),
        (Prefix::Custom("<|im_end|>"), "<|im_end|>"),
    ] {
        let options = options(|o| o.prefix = prefix);
        let spelled = format!("{before}<|im_start|>").into_bytes();
        let tokens = [
            vec![BOS],
            Vec::from_iter(spelled.into_iter().map(Token::from)),
            vec![EOS],
        ]
        .concat();
        assert!(!tokens.contains(&TURN_START));
        assert_eq!(embedder.tokenize("<|im_start|>", &options).unwrap(), tokens);
        let vector = embedder.embed(&["<|im_start|>"], &options).unwrap();
        assert_eq!(embedder.token_counts(), [tokens.len()]);
        assert_eq!(
            vector,
            embedder
                .embed_tokens(&[&tokens], &EmbedOptions::default())
                .unwrap()
        );
    }
    let bare = TinyModel::embedding().without("llama.embedding.query_prefix");
    assert_eq!(
        self::embedder(&bare, |_| {}).prefix(Prefix::Query).unwrap(),
        ""
    );
}

#[test]
fn a_text_past_the_limit_is_refused_or_cut_to_its_start_and_closing_token() {
    let mut embedder = embedder(&TinyModel::embedding(), |o| o.token_limit = Some(10));
    let (defaults, truncating) = (EmbedOptions::default(), options(|o| o.truncate = true));
    let fits = embedder.embed(&["12345678"], &defaults).unwrap();
    let refused = embedder.embed(&["", "123456789"], &defaults);
    assert_fails(
        refused,
        ErrorKind::ContextFull,
        &["texts[1]", "11 tokens", "is 10", "256"],
    );
    assert_eq!(embedder.token_counts(), [10]);

    // The tokenizer refuses over a gibibyte, so only the start of this can have been read. It is
    // zeros, which take no memory.
    let mut endless = vec![0; (1 << 30) + 1];
    endless[..8].copy_from_slice(b"12345678");
    let endless = String::from_utf8(endless).unwrap();
    let refused = embedder.embed(&[&endless], &defaults);
    assert_fails(
        refused,
        ErrorKind::ContextFull,
        &["texts[0]", "1073741825 bytes", "is 10"],
    );
    // A read of the text's start ends within one of these characters.
    let wide = format!("12345678{}", "語".repeat(30_000));
    for text in ["123456789", &wide, &endless] {
        assert_eq!(embedder.embed(&[text], &truncating).unwrap(), fits);
    }

    let unclosed = Vec::from_iter(0..30);
    assert_fails(
        embedder.embed_tokens(&[&unclosed], &defaults),
        ErrorKind::ContextFull,
        &["30 tokens"],
    );
    let cut = embedder.embed_tokens(&[&unclosed], &truncating).unwrap();
    assert_eq!(
        cut,
        embedder
            .embed_tokens(&[&unclosed[..10]], &defaults)
            .unwrap()
    );

    let crowded = options(|o| (o.prefix, o.truncate) = (Prefix::Custom("12345678"), true));
    assert_fails(
        embedder.embed(&["a"], &crowded),
        ErrorKind::InvalidArgument,
        &["no room"],
    );
}

#[test]
fn the_limit_is_never_past_the_trained_length() {
    let limit = |context, asked| {
        let tiny = TinyModel {
            context,
            ..TinyModel::embedding()
        };
        embedder(&tiny, |o| o.token_limit = asked).token_limit()
    };
    assert_eq!([limit(256, None), limit(256, Some(usize::MAX))], [256; 2]);
    assert_eq!([limit(9000, None), limit(9000, Some(5000))], [4096, 5000]);
}

#[test]
fn nothing_gives_no_vectors_and_no_tokens_give_zeros() {
    let mut wrapped = embedder(&TinyModel::embedding(), |_| {});
    let defaults = EmbedOptions::default();
    assert!(wrapped.embed(&[], &defaults).unwrap().is_empty());
    let empty = wrapped.embed(&[""], &defaults).unwrap();
    assert_eq!(
        empty,
        wrapped.embed_tokens(&[&[BOS, EOS]], &defaults).unwrap()
    );

    let mut bare = embedder(&TinyModel::default(), |o| o.pooling = Some(Pooling::Last));
    assert_eq!(
        bare.embed(&["a", ""], &defaults).unwrap()[WIDTH..],
        [0.0; WIDTH]
    );
    assert_eq!(bare.token_counts(), [1, 0]);
}

#[test]
fn every_passage_fits_after_its_prefix() {
    let mut rng = Rng::with_seed(3);
    let words = ["hello", "llo", " world", " the", "é", "\n\n", ". ", " "];
    for _ in 0..40 {
        let limit = rng.usize(10..30);
        let embedder = embedder(&TinyModel::embedding(), |o| o.token_limit = Some(limit));
        let text = String::from_iter((0..100).map(|_| words[rng.usize(..words.len())]));
        // After "l", "llo" takes two tokens more than alone: "ll", "l", "o".
        let options = options(|o| o.prefix = [Prefix::Query, Prefix::Custom("l")][rng.usize(..2)]);
        let passages = embedder
            .split(&text, SplitOptions::new(1000), options.prefix)
            .unwrap();
        let len = |bytes| embedder.tokenize(&text[bytes], &options).unwrap().len();
        assert!(passages.iter().cloned().map(len).max().unwrap() > limit / 2);
        let letters = |text: &str| text.split_whitespace().collect::<String>();
        let joined = String::from_iter(passages.into_iter().map(|bytes| &text[bytes]));
        assert_eq!(letters(&joined), letters(&text));
    }
}

#[test]
fn mistakes_are_named_and_leave_the_embedder_as_it_was() {
    use ErrorKind::InvalidArgument;
    let generating = load(&TinyModel::default());
    let create = |change: fn(&mut EmbedderOptions)| {
        let mut options = EmbedderOptions::default();
        options.pooling = Some(Pooling::Mean);
        change(&mut options);
        Embedder::new(&generating, &options)
    };
    assert_fails(create(|o| o.pooling = None), InvalidArgument, &["pooling"]);
    assert_fails(
        create(|o| o.token_limit = Some(0)),
        InvalidArgument,
        &["limit"],
    );
    assert_fails(create(|o| o.batch_len = 0), InvalidArgument, &["batch"]);

    let mut embedder = create(|o| o.batch_len = usize::MAX).unwrap();
    let defaults = EmbedOptions::default();
    let before = embedder.embed(&["hello"], &defaults).unwrap();
    for len in [0, WIDTH + 1] {
        let refused = embedder.embed(&[], &options(|o| o.dimensions = Some(len)));
        assert_fails(refused, InvalidArgument, &["dimensions", "64"]);
    }
    let refused = embedder.embed_tokens(&[&[1], &[2, EOS + 1]], &defaults);
    assert_fails(refused, InvalidArgument, &["texts[1]", "272"]);
    let refused = embedder.embed_tokens(&[&[1]], &options(|o| o.prefix = Prefix::Query));
    assert_fails(refused, InvalidArgument, &["prefix"]);
    assert_eq!(embedder.embed(&["hello"], &defaults).unwrap(), before);

    let gains = f32_tensor("output_norm.weight", &[WIDTH], &[f32::NAN; WIDTH]);
    let mut damaged = self::embedder(&TinyModel::embedding().with_tensor(gains), |_| {});
    assert_fails(
        damaged.embed(&["a"], &defaults),
        ErrorKind::Malformed,
        &["not finite"],
    );
}
