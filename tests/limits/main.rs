//! Input past a limit is refused under a cap on memory. `cargo bench --bench limits` times the same.
#![cfg(all(target_os = "linux", feature = "tools", feature = "constraints"))]

#[path = "../common/mod.rs"]
mod common;
mod past;

use std::io::Write;

#[test]
fn input_past_a_limit_is_refused_within_a_gigabyte_and_the_limit_is_named() {
    past::cap_memory();
    assert!(Vec::<u8>::new().try_reserve(1 << 30).is_err());
    let mut faults = Vec::new();
    for case in past::CASES {
        // The harness would lose this if the process ran out of memory.
        writeln!(std::io::stderr(), "{}", case.name).unwrap();
        match (case.prepare)()() {
            Err(error) if error.message().contains(case.limit) => {}
            outcome => faults.push(format!("{}: {outcome:?}", case.name)),
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
