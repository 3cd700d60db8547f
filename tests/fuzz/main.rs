//! Each fuzz target on seeded changes to its seeds. `scripts/fuzz` runs them with coverage guidance.
#![cfg(all(feature = "tools", feature = "constraints"))]

mod mutation;
mod targets;

use std::panic::catch_unwind;

use fastrand::Rng;
use mutation::{change_bytes, change_json};
use targets::{TARGETS, options};

#[test]
fn changed_seeds_give_an_error_or_run() {
    const ROUNDS: usize = 1500;
    for target in &TARGETS {
        let (name, seeds, mut rng) = (target.name, (target.seeds)(), Rng::with_seed(1));
        let check = |input: &[u8]| {
            let outcome = catch_unwind(|| target.check(input));
            outcome.unwrap_or_else(|_| panic!("{name}: {}", input.escape_ascii()))
        };
        let refused = Vec::from_iter((0..seeds.len()).filter(|&at| !check(&seeds[at])));
        assert!(refused.is_empty(), "{name} refuses the seeds {refused:?}");
        let mut accepted = 0;
        for seed in seeds.iter().cycle().take(ROUNDS) {
            let mut input = seed.clone();
            for _ in 0..rng.u8(1..4) {
                let donor = rng.choice(&seeds).unwrap();
                let as_json = change_json(&input, donor, &mut rng).filter(|_| rng.u8(..8) > 0);
                input = as_json.unwrap_or_else(|| change_bytes(&input, donor, &mut rng));
            }
            accepted += usize::from(check(&input));
        }
        // Otherwise the changes would reach only the first check, or none.
        assert!(
            (ROUNDS / 50..ROUNDS * 49 / 50).contains(&accepted),
            "{name}: {accepted}"
        );
    }
}
