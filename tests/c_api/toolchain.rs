//! Compiling C against the libraries that Cargo built for this test.

use std::env::{self, consts};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug)]
pub enum Linkage {
    Shared,
    Static,
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The library beside this test's executable. One run of rustc writes both kinds along with the
/// rlib that the test links, whereas `cargo test` leaves those a folder above out of date.
pub fn library(linkage: Linkage) -> PathBuf {
    let executable = env::current_exe().unwrap();
    let library = executable.with_file_name(match linkage {
        Linkage::Shared => format!("libquipu{}", consts::DLL_SUFFIX),
        Linkage::Static => "libquipu.a".into(),
    });
    assert_newer_than_its_sources(&library);
    library
}

/// A static library with AddressSanitizer, from `scripts/sanitize`.
fn sanitized_library() -> Option<PathBuf> {
    env::var_os("QUIPU_TEST_LIBRARY").map(Into::into)
}

fn assert_newer_than_its_sources(library: &Path) {
    let modified = |path: &Path| path.metadata().unwrap().modified().unwrap();
    // rustc's dependency file has a line `SOURCE:` for each file that it read.
    let dependencies = fs::read_to_string(library.with_file_name("quipu.d")).unwrap();
    let lines = dependencies.lines().filter(|line| line.starts_with("src/"));
    let sources: Vec<_> = lines.filter_map(|line| line.strip_suffix(':')).collect();
    assert!(sources.contains(&"src/capi/mod.rs"));
    for source in sources {
        assert!(
            modified(library) >= modified(&in_repository(source)),
            "{} is older than {source}",
            library.display()
        );
    }
}

/// The compiler that `variable` names, or else `default`, with warnings as errors.
pub fn compiler(variable: &str, default: &str) -> Command {
    let named = env::var(variable).unwrap_or_else(|_| default.into());
    let mut words = named.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or(default));
    command.args(words);
    command.args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-I"]);
    command.arg(in_repository("include"));
    command.args(sanitized_library().map(|_| "-fsanitize=address"));
    command
}

/// Runs a command that must succeed, and gives what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command.output();
    let output = output.unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// A C program, linked both ways, or only with a sanitized library if there is one.
pub struct Program(Vec<(Linkage, PathBuf)>);

impl Program {
    pub fn build(name: &str, sources: &[PathBuf], flags: &[&str]) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
        fs::create_dir_all(folder).unwrap();
        let scratch = tempfile::tempdir_in(folder).unwrap();
        let object = |source: &PathBuf| {
            let object = scratch
                .path()
                .join(source.file_name().unwrap())
                .with_extension("o");
            run(compiler("CC", "cc")
                .args(flags)
                .arg("-c")
                .arg(source)
                .arg("-o")
                .arg(&object));
            object
        };
        let objects: Vec<_> = sources.iter().map(object).collect();

        let libraries = match sanitized_library() {
            Some(path) => vec![(Linkage::Static, path)],
            None => [Linkage::Shared, Linkage::Static]
                .map(|it| (it, library(it)))
                .into(),
        };
        let link = |(linkage, library): (Linkage, PathBuf)| {
            let linked = scratch.path().join(name);
            let mut link = compiler("CC", "cc");
            // Given by its full path, a shared library is loaded from there and nowhere else.
            link.args(&objects).arg(library);
            run(link.args(["-lpthread", "-ldl", "-lm", "-o"]).arg(&linked));
            // Another test process may be running the last one.
            let program = folder.join(format!("{name}-{linkage:?}"));
            fs::rename(linked, &program).unwrap();
            (linkage, program)
        };
        Self(libraries.into_iter().map(link).collect())
    }

    pub fn commands(&self) -> impl Iterator<Item = (Linkage, Command)> {
        self.0
            .iter()
            .map(|(linkage, path)| (*linkage, Command::new(path)))
    }
}
