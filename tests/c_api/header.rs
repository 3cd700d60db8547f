//! The committed header against the source, the compilers and the shared library.

use std::fs;

use crate::toolchain::{Linkage, compiler, in_repository, library, run};

const COMMITTED: &str = include_str!("../../include/quipu.h");

#[test]
fn the_committed_header_is_the_generated_one() {
    let generated = concat!(env!("OUT_DIR"), "/quipu.h");
    assert!(
        fs::read_to_string(generated).unwrap() == COMMITTED,
        "the header is out of date: cp {generated} include/quipu.h"
    );
}

#[test]
fn it_compiles_as_c99_with_no_padding_in_any_struct() {
    let flags = [
        "-std=c99",
        "-Wpadded",
        "-Wstrict-prototypes",
        "-fsyntax-only",
        "-xc",
    ];
    run(compiler("CC", "cc")
        .args(flags)
        .arg(in_repository("include/quipu.h")));
}

#[test]
fn it_compiles_and_links_as_cpp() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("host.cpp"), folder.path().join("host"));
    let text = "#include <quipu.h>\n#include <quipu.h>\n\
        int main() { return quipu_abi_version() == QUIPU_ABI_VERSION ? 0 : 1; }\n";
    fs::write(&source, text).unwrap();
    let mut build = compiler("CXX", "c++");
    build
        .arg("-std=c++11")
        .arg(source)
        .arg(library(Linkage::Shared));
    run(build.arg("-o").arg(&program));
    run(&mut std::process::Command::new(program));
}

#[cfg(target_os = "linux")]
#[test]
fn the_shared_library_exports_exactly_its_functions() {
    use std::collections::BTreeSet;

    let declared: BTreeSet<&str> = COMMITTED
        .lines()
        .filter(|line| line.starts_with(char::is_alphabetic) && !line.starts_with("typedef"))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .collect();
    assert!(declared.contains("quipu_decode"));
    assert!(declared.iter().all(|name| name.starts_with("quipu_")));

    let mut nm = std::process::Command::new("nm");
    let symbols = run(nm
        .args(["-D", "--defined-only"])
        .arg(library(Linkage::Shared)));
    let exported: BTreeSet<&str> = symbols
        .lines()
        .filter_map(|line| line.rsplit(' ').next())
        .collect();
    assert_eq!(exported, declared);
}
