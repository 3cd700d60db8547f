//! Whole files with bytes overwritten, moved or cut, taken as far as an app would take them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use fastrand::Rng;
use quipu::{
    Bytes, ChatOptions, Context, ContextOptions, Conversation, EmbedOptions, Embedder,
    EmbedderOptions, ErrorKind, Event, Gguf, LoadOptions, Model, Result, Source, TensorType,
};

use crate::fixture::Fixture;

const TEXT: &str = "Hi, é 𠮷 12";

fn run_to_the_end(file: Bytes) -> Result<()> {
    let model = Model::load(Source::Memory(vec![file]), LoadOptions::default())?;
    if !model.can_generate() {
        let mut options = EmbedderOptions::default();
        (options.token_limit, options.threads) = (Some(64), 1);
        let mut embedder = Embedder::new(&model, &options)?;
        return embedder.embed(&[TEXT], &EmbedOptions::default()).map(drop);
    }
    let mut options = ContextOptions::default();
    (options.context_len, options.threads) = (Some(128), 1);
    let context = Context::new(&model, &options)?;
    let mut chat = ChatOptions::default();
    chat.reply.max_tokens = Some(2);
    if model.metadata().get("tokenizer.chat_template").is_none() {
        chat.template = Some("chatml".into());
    }
    let conversation = Conversation::new(&context.engine(), &chat)?;
    match conversation.send(TEXT)?.last() {
        Some(Event::Done(done)) => done.error.map_or(Ok(()), Err),
        other => panic!("the reply ended with {other:?}"),
    }
}

/// A file, and the length of all that comes before its weights.
pub struct Specimen {
    name: String,
    bytes: Vec<u8>,
    header_len: usize,
    /// The copy that is corrupted and then mended, since a real file is slow to copy.
    patient: Arc<[u8]>,
}

impl Specimen {
    pub fn new(name: &str, bytes: Vec<u8>) -> Self {
        let patient: Arc<[u8]> = bytes.clone().into();
        let whole = Bytes::from_owner(Arc::clone(&patient));
        run_to_the_end(whole.clone()).unwrap_or_else(|error| panic!("{name}: {error}"));
        let gguf = Gguf::open(Source::Memory(vec![whole]), LoadOptions::default()).unwrap();
        let weights: usize = gguf.tensors().iter().map(|tensor| tensor.data.len()).sum();
        Self {
            name: name.into(),
            header_len: bytes.len() - weights,
            bytes,
            patient,
        }
    }

    /// Most of a header is vocabulary, so its two ends get more than their share.
    fn place(&self, rng: &mut Rng) -> usize {
        let edge = self.header_len.min(2000);
        match rng.u8(..8) {
            0..3 => rng.usize(..edge),
            3..5 => self.header_len - 1 - rng.usize(..edge),
            5..7 => rng.usize(..self.header_len),
            _ => rng.usize(..self.bytes.len()),
        }
    }

    fn run_corrupted(&mut self, rng: &mut Rng) -> Result<()> {
        const EXTREMES: [u64; 6] = [0, 1, 1 << 31, 0x7fc0_7e00, u32::MAX as u64, u64::MAX];
        let (mut len, mut changed) = (self.bytes.len(), Vec::new());
        for _ in 0..rng.u8(1..4) {
            let [at, other] = [(); 2].map(|()| self.place(rng).min(len.saturating_sub(1)));
            let bytes = &mut Arc::get_mut(&mut self.patient).unwrap()[..len];
            let patch = match rng.u8(..16) {
                0..8 => Vec::from_iter(bytes.get(at).map(|byte| byte ^ (1 << rng.u8(..8)))),
                8..11 => vec![rng.u8(..)],
                11..14 => rng.choice(EXTREMES).unwrap().to_le_bytes()[..4 << rng.u8(..2)].into(),
                14 => Vec::from_iter(bytes[other..].iter().copied().take(rng.usize(1..64))),
                _ => {
                    len -= other.saturating_sub(at);
                    bytes[at.max(other)..].into()
                }
            };
            let count = patch.len().min(len - at);
            bytes[at..][..count].copy_from_slice(&patch[..count]);
            changed.push(at..at + count);
        }
        let outcome = run_to_the_end(Bytes::from_owner(Arc::clone(&self.patient)).slice(..len));
        let bytes = Arc::get_mut(&mut self.patient).expect("the library has let go of the file");
        for range in changed {
            bytes[range.clone()].copy_from_slice(&self.bytes[range]);
        }
        outcome
    }
}

pub fn corrupt(specimens: &mut [Specimen], count: usize) {
    let mut ran = 0;
    for seed in 0..count {
        let specimen = &mut specimens[seed % specimens.len()];
        let case = format!("{} with seed {seed}", specimen.name);
        let run = || specimen.run_corrupted(&mut Rng::with_seed(seed as u64));
        match catch_unwind(AssertUnwindSafe(run)).expect(&case) {
            Ok(()) => ran += 1,
            Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{case}: {error}"),
        }
    }
    println!("{ran} of {count} ran to the end");
    assert!((count / 10..count * 9 / 10).contains(&ran));
}

#[test]
fn a_corrupted_file_of_any_family_gives_an_error_or_runs() {
    let fixtures = Fixture::tiny(|fixture| fixture.base.is_none());
    let specimen = |it: &Fixture| Specimen::new(&it.name, it.converted(TensorType::F16));
    corrupt(&mut Vec::from_iter(fixtures.iter().map(specimen)), 10_000);
}
