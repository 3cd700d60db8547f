use super::*;
use crate::ErrorKind;

/// Each token's probability by the textbook route: sort everything, then filter step by step.
fn naive_distribution(logits: &[f32], options: &SamplerOptions) -> Vec<f64> {
    let softmax = |tokens: &[usize], temperature: f64| -> Vec<f64> {
        let weight = |&token: &usize| (f64::from(logits[token]) / temperature).exp();
        let total: f64 = tokens.iter().map(weight).sum();
        tokens.iter().map(|token| weight(token) / total).collect()
    };
    let mut tokens: Vec<usize> = (0..logits.len()).collect();
    tokens.sort_by(|&a, &b| logits[b].partial_cmp(&logits[a]).unwrap());
    if options.top_k > 0 {
        tokens.truncate(options.top_k);
    }
    if options.top_p < 1.0 {
        let probabilities = softmax(&tokens, 1.0);
        let (mut kept, mut sum) = (1, probabilities[0]);
        while sum < options.top_p.into() && kept < tokens.len() {
            sum += probabilities[kept];
            kept += 1;
        }
        tokens.truncate(kept);
    }
    let probabilities = softmax(&tokens, 1.0);
    let least = probabilities[0] * f64::from(options.min_p);
    tokens.truncate(probabilities.iter().filter(|&&p| p >= least).count());

    let mut distribution = vec![0.0; logits.len()];
    let probabilities = softmax(&tokens, options.temperature.into());
    for (token, probability) in tokens.into_iter().zip(probabilities) {
        distribution[token] = probability;
    }
    distribution
}

fn random_logits(rng: &mut fastrand::Rng, len: usize) -> Vec<f32> {
    let spread = [0.5, 4.0, 20.0][rng.usize(..3)];
    let with_ties = rng.bool();
    let mut logits: Vec<f32> = (0..len)
        .map(|_| match (rng.f32() - 0.5) * spread {
            _ if rng.u8(..10) == 0 => f32::NEG_INFINITY,
            logit if with_ties => logit.round(),
            logit => logit,
        })
        .collect();
    logits[rng.usize(..len)] = 0.0;
    if rng.u8(..4) == 0 {
        // Rising logits make every token beat the top-k threshold.
        logits.sort_by(f32::total_cmp);
    }
    logits
}

fn random_options(rng: &mut fastrand::Rng) -> SamplerOptions {
    SamplerOptions {
        temperature: 0.3 + 2.0 * rng.f32(),
        top_k: [0, 0, 1, 5, 40, 700, usize::MAX][rng.usize(..7)],
        top_p: [1.0, 0.0, rng.f32(), rng.f32()][rng.usize(..4)],
        min_p: [0.0, 0.0, 1.0, rng.f32() * 0.3][rng.usize(..4)],
        seed: Some(rng.u64(..)),
    }
}

fn unfiltered(seed: Option<u64>) -> SamplerOptions {
    SamplerOptions {
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed,
    }
}

fn reply(sampler: &mut Sampler, logits: &[f32]) -> Vec<Token> {
    (0..12).map(|_| sampler.sample(logits).unwrap()).collect()
}

#[test]
fn the_filters_keep_the_tokens_that_a_full_sort_keeps() {
    let mut rng = fastrand::Rng::with_seed(1);
    for case in 0..400 {
        let len = match case % 100 {
            0 => 20_000,
            1..30 => rng.usize(1..70),
            _ => rng.usize(1..2_000),
        };
        let logits = random_logits(&mut rng, len);
        let options = random_options(&mut rng);
        let mut sampler = Sampler::new(&options).unwrap();
        sampler.sample(&logits).unwrap();

        let kept = sampler.candidates.buffer().iter();
        let mut kept: Vec<usize> = kept.map(|c| c.token as usize).collect();
        kept.sort_unstable();
        let distribution = naive_distribution(&logits, &options);
        let expected: Vec<usize> = (0..len).filter(|&i| distribution[i] > 0.0).collect();
        assert_eq!(kept, expected, "case {case}: {options:?}");
    }
}

#[test]
fn frequencies_follow_the_naive_distribution() {
    const DRAWS: f64 = 8_000.0;
    let mut rng = fastrand::Rng::with_seed(2);
    for case in 0..18 {
        let logits = random_logits(&mut rng, 20);
        let options = random_options(&mut rng);
        let mut sampler = Sampler::new(&options).unwrap();
        let mut counts = vec![0.0; logits.len()];
        for draw in 0..DRAWS as u32 {
            // Each part of the key must give independent draws when it alone counts up.
            match case % 3 {
                0 => (sampler.index, sampler.seed) = (0, draw.into()),
                1 => (sampler.index, sampler.choice) = (0, draw),
                _ => {}
            }
            counts[sampler.sample(&logits).unwrap() as usize] += 1.0;
        }
        for (count, p) in counts.iter().zip(naive_distribution(&logits, &options)) {
            let slack = if p == 0.0 { 0.0 } else { 2.0 };
            let allowed = 4.5 * (DRAWS * p * (1.0 - p)).sqrt() + slack;
            assert!(
                (count - DRAWS * p).abs() <= allowed,
                "case {case}: drawn {count} times at probability {p} with {options:?}"
            );
        }
    }
}

#[test]
fn greedy_takes_the_first_of_the_largest() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut sampler = Sampler::new(&SamplerOptions::greedy()).unwrap();
    for len in 1..200 {
        let logits = random_logits(&mut rng, len);
        let largest = logits.iter().copied().fold(f32::MIN, f32::max);
        let first = logits.iter().position(|&logit| logit == largest).unwrap();
        assert_eq!(sampler.sample(&logits).unwrap() as usize, first);
    }
}

/// The expected tokens come from the same keyed generator written in Python.
#[test]
fn a_seed_gives_the_same_tokens_on_every_platform() {
    let logits: Vec<f32> = (0..100).map(|i| (i * 37 % 100) as f32 / 25.0).collect();
    let mut sampler = Sampler::new(&unfiltered(Some(42))).unwrap();
    assert_eq!(
        reply(&mut sampler, &logits),
        [37, 70, 86, 16, 4, 20, 65, 62, 32, 54, 94, 91]
    );
}

#[test]
fn a_draw_depends_on_its_index_and_not_on_earlier_logits() {
    let flat = [0.0; 1_000];
    let mut sampler = Sampler::new(&unfiltered(Some(7))).unwrap();
    let first = reply(&mut sampler, &flat);

    sampler.reset();
    sampler.sample(&[1.0]).unwrap();
    sampler.sample(&[f32::NAN]).unwrap_err();
    assert_eq!(reply(&mut sampler, &flat)[..11], first[1..]);

    sampler.reset();
    assert_ne!(reply(&mut sampler.with_choice(1), &flat), first);
}

#[test]
fn without_a_seed_each_reply_takes_a_new_one_that_reproduces_it() {
    let flat = [0.0; 1_000];
    let mut sampler = Sampler::new(&unfiltered(None)).unwrap();
    let mut replay = Sampler::new(&unfiltered(Some(sampler.seed()))).unwrap();
    let first = reply(&mut sampler, &flat);
    assert_eq!(reply(&mut replay, &flat), first);
    sampler.reset();
    assert_ne!(reply(&mut sampler, &flat), first);
}

#[test]
fn the_first_call_reserves_all_the_room_that_later_ones_need() {
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..30 {
        let mut sampler = Sampler::new(&random_options(&mut rng)).unwrap();
        let mut lone = [f32::NEG_INFINITY; 3_000];
        lone[5] = 0.0;
        assert_eq!(sampler.sample(&lone).unwrap(), 5);
        let room = sampler.candidates.capacity();
        for _ in 0..5 {
            sampler.sample(&random_logits(&mut rng, 3_000)).unwrap();
            assert_eq!(sampler.candidates.capacity(), room);
        }
    }
}

#[test]
fn extreme_values_never_draw_a_banned_token() {
    let logits = [f32::NEG_INFINITY, f32::MIN, f32::MAX, 0.0, f32::MAX];
    for temperature in [f32::from_bits(1), 1.0, f32::MAX] {
        let options = SamplerOptions {
            temperature,
            ..unfiltered(Some(5))
        };
        let tokens = reply(&mut Sampler::new(&options).unwrap(), &logits);
        assert!(!tokens.contains(&0), "{tokens:?}");
        assert!(tokens.contains(&2) && tokens.contains(&4), "{tokens:?}");
    }
}

#[test]
fn logits_that_are_no_distribution_are_refused() {
    let with = |token: usize, logit: f32| {
        let mut logits = vec![1.0; 100];
        logits[token] = logit;
        logits
    };
    for options in [SamplerOptions::greedy(), SamplerOptions::default()] {
        for (logits, cause) in [
            (vec![], "0 logits"),
            (with(99, f32::NAN), "token 99 is NaN"),
            (with(40, f32::INFINITY), "token 40 is inf"),
            (vec![f32::NEG_INFINITY; 100], "every logit is -inf"),
        ] {
            let error = Sampler::new(&options).unwrap().sample(&logits).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}

#[test]
fn an_option_out_of_range_is_named() {
    for bad in [-0.1, f32::NAN, f32::INFINITY, 1.01] {
        for field in ["temperature", "top_p", "min_p"] {
            let mut options = SamplerOptions::default();
            match field {
                "temperature" if bad == 1.01 => continue,
                "temperature" => options.temperature = bad,
                "top_p" => options.top_p = bad,
                _ => options.min_p = bad,
            }
            let error = Sampler::new(&options).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.message().starts_with(field), "{error}");
        }
    }
}
