//! Every family gives the same bits whatever the threads, the batches and the instruction set.
//!
//! The digests pin those bits. Only a deliberate change to the arithmetic may alter them.

use quipu::{ContextOptions, EmbedOptions, Embedder, EmbedderOptions, Isa, TensorType, Token};

use crate::fixture::{Fixture, Loaded, hash, logits};

const DIGESTS: &str = include_str!("same_bits.txt");
/// Past every window, and into a second page of the cache.
const TOKENS: usize = 72;
const WHOLE: &[usize] = &[TOKENS];
/// These reach no kernel that the others miss, and emulation is slow.
const NOT_EMULATED: [&str; 7] = [
    "deepseek2-lite",
    "gemma3-27b",
    "lora-convolution",
    "lora-delta-rule",
    "lora-stabilised",
    "lora-stacked",
    "phi3-window",
];

#[derive(Clone, Copy, Debug)]
struct Setting {
    isa: Isa,
    threads: usize,
    /// The tokens of each decode, or the texts of each call to embed, over and over.
    batches: &'static [usize],
}

/// `scripts/cross-test` sets this.
fn is_emulated() -> bool {
    std::env::var_os("QUIPU_TEST_FASTEST_ISA").is_some()
}

fn settings() -> Vec<Setting> {
    let available = Isa::available();
    let (&fastest, others) = available.split_last().unwrap();
    let setting = |isa, threads, batches| Setting {
        isa,
        threads,
        batches,
    };
    // Emulation is slow, and each set is the fastest of some processor. So there one run mixes the
    // batch sizes, and the digests hold it to all the others.
    if is_emulated() {
        return vec![setting(fastest, 2, &[1, 7, 54, 1, 2])];
    }
    let mut settings = Vec::new();
    for (index, batches) in [WHOLE, &[1], &[7]].into_iter().enumerate() {
        settings.extend((1..=3).map(|threads| setting(fastest, threads, batches)));
        settings.extend(others.iter().map(|&isa| setting(isa, index + 1, batches)));
    }
    settings
}

impl Setting {
    fn split<T>(self, mut items: &[T]) -> impl Iterator<Item = &[T]> {
        self.batches.iter().cycle().map_while(move |&len| {
            let batch = items.split_off(..len.min(items.len()));
            batch.filter(|batch| !batch.is_empty())
        })
    }

    fn logits(self, loaded: &Loaded, tokens: &[Token]) -> Vec<f32> {
        let mut options = ContextOptions::default();
        (options.isa, options.threads) = (Some(self.isa), self.threads);
        let mut context = loaded.context(options);
        let batches = self.split(tokens);
        batches.flat_map(|b| logits(&mut context, b)).collect()
    }

    fn vectors(self, loaded: &Loaded, texts: &[&[Token]]) -> Vec<f32> {
        let mut options = EmbedderOptions::default();
        (options.isa, options.threads) = (Some(self.isa), self.threads);
        options.oversubscribe = true;
        let mut embedder = Embedder::new(&loaded.model, &options).unwrap();
        let embed = |batch| embedder.embed_tokens(batch, &EmbedOptions::default());
        let batches = self.split(texts);
        batches.map(embed).flat_map(Result::unwrap).collect()
    }
}

pub fn digest(values: &[f32]) -> String {
    assert!(values.iter().all(|value| value.is_finite()));
    format!("{:016x}", hash(values.iter().map(|value| value.to_bits())))
}

fn check_every_fixture(ty: TensorType) {
    let mut unknown = String::new();
    let is_skipped = |name: &str| is_emulated() && NOT_EMULATED.contains(&name);
    for fixture in Fixture::tiny(|fixture| !is_skipped(&fixture.name)) {
        let loaded = fixture.load(ty).unwrap();
        let tokens = &fixture.tokens[0];
        // More than seven texts, one of which is longer than a page.
        let texts = [3, 66, 1, 2, 11, 1, 5, 2, 4].map(|len| &tokens[len..2 * len]);
        let mut agreed = None;
        for setting in settings() {
            let found = digest(&match fixture.embeds {
                true => setting.vectors(&loaded, &texts),
                false => setting.logits(&loaded, &tokens[..TOKENS]),
            });
            let first = agreed.get_or_insert_with(|| found.clone());
            assert_eq!(*first, found, "{} with {setting:?}", fixture.name);
        }
        let line = format!("{} {ty} {}\n", fixture.name, agreed.unwrap());
        if !DIGESTS.lines().any(|known| known == line.trim_end()) {
            unknown += &line;
        }
    }
    assert!(
        unknown.is_empty(),
        "tests/families/same_bits.txt lacks:\n{unknown}"
    );
}

#[test]
fn every_family_in_f32() {
    check_every_fixture(TensorType::F32);
}

#[test]
fn every_family_in_q8_0() {
    check_every_fixture(TensorType::Q8_0);
}
