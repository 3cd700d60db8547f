use fastrand::Rng;
use quipu::StopStrings;

use crate::vocabularies::random_text;

/// Where the text ends and which string ends it, by trying every prefix.
fn naive_stop(text: &str, strings: &[String]) -> Option<(usize, usize)> {
    (0..=text.len()).find_map(|end| {
        let matches = (0..).zip(strings).filter_map(|(index, string)| {
            Some((text.get(..end)?.strip_suffix(string)?.len(), index))
        });
        matches.min()
    })
}

#[test]
fn any_split_shows_the_text_before_the_stop_and_holds_back_no_more_than_it_must() {
    const PARTS: [&str; 5] = ["a", "a", "b", "é", "è"];
    let mut rng = Rng::with_seed(1);
    let mut stopped = 0;
    for _ in 0..1_000 {
        let strings: Vec<String> = (0..rng.usize(..4))
            .map(|_| random_text(&PARTS, 6, &mut rng) + PARTS[rng.usize(..5)])
            .collect();
        let mut stop = StopStrings::new(&strings).unwrap();
        for _ in 0..3 {
            let (mut text, mut shown) = (String::new(), String::new());
            for _ in 0..10 {
                let part = random_text(&PARTS, 4, &mut rng);
                text += &part;
                shown += stop.push(&part).unwrap();
                let could_start = |&start: &usize| {
                    let rest = &text.as_bytes()[start..];
                    strings.iter().any(|s| s.as_bytes().starts_with(rest))
                };
                let safe = (0..text.len()).find(could_start).unwrap_or(text.len());
                let found = naive_stop(&text, &strings);
                assert_eq!(shown, text[..found.map_or(safe, |found| found.0)]);
                assert_eq!(stop.matched(), found.map(|found| found.1));
            }
            stopped += usize::from(stop.matched().is_some());
            shown += stop.finish();
            let end = naive_stop(&text, &strings).map_or(text.len(), |found| found.0);
            assert_eq!(shown, text[..end]);
        }
    }
    assert!((500..2_500).contains(&stopped), "{stopped}");
}

#[test]
fn strings_beyond_the_limits_are_named() {
    let message = |strings: &[&str]| StopStrings::new(strings).unwrap_err().to_string();
    assert!(message(&["a", ""]).starts_with("stop[1] has 0 bytes"));
    assert!(message(&[&"a".repeat(1_025)]).starts_with("stop[0] has 1025 bytes"));
    assert!(message(&["a"; 257]).starts_with("stop has 257 strings"));
    StopStrings::new(&[&"a".repeat(1_024); 256]).unwrap();
}
