//! Times each refusal of input that is past a limit, and how work grows below the limits.

#[path = "../common/mod.rs"]
mod common;
#[path = "../families/fixture.rs"]
mod fixture;
mod growth;
mod past;

use std::time::Instant;

fn milliseconds(call: past::Call) -> (f64, quipu::Result<()>) {
    let start = Instant::now();
    let outcome = call();
    (start.elapsed().as_secs_f64() * 1e3, outcome)
}

fn main() {
    past::cap_memory();
    println!("| Past the limit on | Limit | Refused in, ms |\n|---|--:|--:|");
    for case in past::CASES {
        let (time, outcome) = milliseconds((case.prepare)());
        assert!(outcome.is_err(), "{}", case.name);
        println!("| {} | {} | {time:.1} |", case.name, case.limit);
    }
    println!("\n| Work | Size | ms | At ten times, ms | Ratio |\n|---|--:|--:|--:|--:|");
    for growth::Work {
        name,
        usual_size,
        prepare,
    } in growth::all()
    {
        let [usual, large] = [usual_size, 10 * usual_size].map(|size| {
            let times = [(); 5].map(|()| match milliseconds(prepare(size)) {
                (time, Ok(())) => time,
                (_, Err(error)) => panic!("{name}: {error}"),
            });
            times.into_iter().fold(f64::INFINITY, f64::min)
        });
        println!(
            "| {name} | {usual_size} | {usual:.2} | {large:.2} | {:.1} |",
            large / usual
        );
    }
}
