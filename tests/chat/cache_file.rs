//! The answer cache's file, with no model.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use quipu::tools::{find_answer, store_answer};
use quipu::{AnswerCache, AnswerCacheOptions, ErrorKind};
use rusqlite::Connection;
use tempfile::TempDir;

pub fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::Builder::new()
        .prefix("笔记 é ")
        .tempdir()
        .unwrap();
    let path = folder.path().join("answers.db");
    (folder, path)
}

pub fn open(path: &Path) -> AnswerCache {
    open_with(path, |_| {})
}

fn open_with(path: &Path, change: impl FnOnce(&mut AnswerCacheOptions)) -> AnswerCache {
    let mut options = AnswerCacheOptions::default();
    change(&mut options);
    AnswerCache::open(path, &options).unwrap()
}

fn answer_to(question: &str) -> String {
    format!("{question} is \0 é\"\n").repeat(1 + question.len() % 7 * 10)
}

fn store(cache: &AnswerCache, question: &str) -> quipu::Result<()> {
    store_answer(cache, question, &answer_to(question))
}

fn has(cache: &AnswerCache, question: &str) -> bool {
    let found = find_answer(cache, question).unwrap();
    found.is_some_and(|answer| {
        assert_eq!(answer, answer_to(question));
        true
    })
}

fn hits(cache: &AnswerCache) -> Vec<(String, u64)> {
    let list = cache.list(0, usize::MAX).unwrap().into_iter();
    list.map(|item| (item.question, item.hits)).collect()
}

#[test]
fn answers_are_listed_counted_and_deleted() {
    let (_folder, path) = scratch();
    let cache = open(&path);
    for question in ["a", "b'; DROP TABLE entries", "c"] {
        assert!(!has(&cache, question));
        store(&cache, question).unwrap();
    }
    assert!(has(&cache, "a"));
    assert_eq!(hits(&open(&path))[2], ("a".into(), 1), "a lone hit waited");
    assert!((0..1000).all(|_| has(&cache, "c")));
    drop(cache);

    let cache = open(&path);
    let counts: Vec<_> = hits(&cache).into_iter().map(|(_, hits)| hits).collect();
    assert_eq!(counts, [1000, 0, 1]);
    let [second] = &cache.list(1, 1).unwrap()[..] else {
        panic!("the limit is ignored");
    };
    assert_eq!(second.answer, answer_to(&second.question));
    let json: serde_json::Value = serde_json::from_str(&cache.list_json(1, 1).unwrap()).unwrap();
    assert_eq!(json[0]["key"], second.key);
    assert!(cache.delete(&second.key.to_uppercase()).unwrap());
    assert!(!cache.delete(&second.key).unwrap());
    for key in ["", "12", &format!("+{}", &second.key[1..])] {
        assert_eq!(
            cache.delete(key).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    assert_eq!(cache.usage().unwrap().entries, 2);
    assert_eq!(cache.clear().unwrap(), 2);
    assert!(!has(&cache, "a"));
    let left = fs::read(&path).unwrap();
    assert!(!left.windows(4).any(|bytes| bytes == b"DROP"));
}

#[test]
fn the_cap_holds_and_the_least_recently_used_go() {
    const CAP: u64 = 96 << 10;
    let (_folder, path) = scratch();
    let cache = open_with(&path, |options| options.max_bytes = CAP);
    store(&cache, "favourite").unwrap();
    for index in 0..300 {
        store(&cache, &index.to_string()).unwrap();
        assert!(has(&cache, "favourite"));
        assert!(cache.usage().unwrap().bytes <= CAP);
    }
    let kept: Vec<_> = (0..300).map(|n| has(&cache, &n.to_string())).collect();
    assert!(kept.is_sorted() && !kept[0] && kept[295]);

    let before = cache.usage().unwrap();
    for len in [CAP - 1000, CAP + 1] {
        let error = store_answer(&cache, "long", &"x".repeat(len as usize)).unwrap_err();
        assert!(error.message().contains("does not fit"), "{error}");
        assert_eq!(cache.usage().unwrap(), before);
    }
    drop(cache);
    assert!(fs::metadata(&path).unwrap().len() <= CAP);
}

#[test]
fn answers_expire() {
    let (_folder, path) = scratch();
    let lasting = |seconds| open_with(&path, |o| o.max_age = Some(Duration::from_secs(seconds)));
    for question in ["old", "new"] {
        store(&open(&path), question).unwrap();
    }
    let sql = "UPDATE entries SET created = created - 7200000000 WHERE id = 1";
    Connection::open(&path).unwrap().execute(sql, []).unwrap();
    assert!(has(&lasting(3 * 3600), "old") && has(&lasting(u64::MAX), "old"));
    let cache = lasting(3600);
    assert!(!has(&cache, "old") && has(&cache, "new"));
    assert_eq!((hits(&cache).len(), cache.usage().unwrap().entries), (1, 1));
    store(&cache, "newer").unwrap();
    assert!(!has(&open(&path), "old"));
}

/// Every use fails with `words`, and the folder stays as it is.
fn assert_refused(path: &Path, words: &str) {
    let contents = || {
        let files = fs::read_dir(path.parent().unwrap()).unwrap();
        let files = files.map(|file| file.unwrap().path());
        let files = files.filter(|file| !file.to_string_lossy().ends_with("-shm"));
        let mut files: Vec<_> = files.map(|file| (fs::read(&file).ok(), file)).collect();
        files.sort();
        files
    };
    let before = contents();
    let cache = open(path);
    let errors = [
        find_answer(&cache, "a").map(drop),
        cache.check(),
        store(&cache, "b"),
        cache.list(0, 1).map(drop),
        cache.clear().map(drop),
    ];
    for error in errors.map(Result::unwrap_err) {
        let message = error.message();
        assert!(
            message.contains(words) && message.contains("answers.db"),
            "{error}"
        );
    }
    drop(cache);
    assert!(contents() == before, "the file was changed: {words}");
}

#[test]
fn foreign_newer_and_damaged_files_are_reported_and_left_alone() {
    let (_folder, path) = scratch();
    store(&open(&path), "a").unwrap();
    let good = fs::read(&path).unwrap();
    for bytes in [&b"\n"[..], b"my notes", &[b'x'; 5000]] {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, "other kind of file");
    }
    for (start, script, words) in [
        (&[][..], "CREATE TABLE notes (text)", "other kind of file"),
        (
            &[],
            "PRAGMA journal_mode = WAL; CREATE TABLE entries (id)",
            "other kind of file",
        ),
        (&good, "PRAGMA user_version = 2", "format 2"),
        (&good, "DROP INDEX by_age", "damaged"),
        (&good, "UPDATE answers SET record = 'text'", "damaged"),
    ] {
        fs::write(&path, start).unwrap();
        Connection::open(&path)
            .unwrap()
            .execute_batch(script)
            .unwrap();
        assert_refused(&path, words);
    }
    let mut flipped = good.clone();
    flipped[good.windows(3).position(|bytes| bytes == b"is ").unwrap()] ^= 1;
    let mut blanked = good.clone();
    blanked[8192..].fill(0xff);
    for bytes in [&flipped, &blanked, &good[..good.len() / 2]] {
        fs::write(&path, bytes).unwrap();
        assert_refused(&path, "damaged");
    }
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    assert_refused(&path, "not a regular file");
}

#[test]
fn no_damage_gives_a_wrong_answer() {
    let (_folder, path) = scratch();
    let questions: Vec<_> = (0..20).map(|index| index.to_string()).collect();
    let cache = open(&path);
    questions
        .iter()
        .for_each(|question| store(&cache, question).unwrap());
    drop(cache);
    let good = fs::read(&path).unwrap();
    let mut rng = fastrand::Rng::with_seed(6);
    let mut noticed = 0;
    for _ in 0..40 {
        let (_folder, path) = scratch();
        let mut bytes = good.clone();
        (0..8).for_each(|_| bytes[rng.usize(..good.len())] = rng.u8(..));
        fs::write(&path, bytes).unwrap();
        let cache = open(&path);
        for question in &questions {
            match find_answer(&cache, question) {
                Ok(found) => assert!(found.is_none_or(|answer| answer == answer_to(question))),
                Err(_) => noticed += 1,
            }
        }
    }
    assert!(noticed > 0);
}

#[test]
fn a_locked_file_is_reported_until_it_is_free() {
    let (_folder, path) = scratch();
    let cache = open(&path);
    store(&cache, "a").unwrap();
    let other = Connection::open(&path).unwrap();
    other.execute_batch("BEGIN EXCLUSIVE").unwrap();
    assert_eq!(store(&cache, "b").unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(cache.check().unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(hits(&cache).len(), 1);
    other.execute_batch("ROLLBACK").unwrap();
    store(&cache, "b").unwrap();

    other.execute_batch("PRAGMA user_version = 2").unwrap();
    assert_eq!(
        store(&cache, "c").unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn a_missing_file_is_made_only_on_request() {
    let (_folder, path) = scratch();
    let mut existing = AnswerCacheOptions::default();
    existing.create = false;
    let refusal = AnswerCache::open(&path, &existing).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Io);
    assert!(!path.exists());
    store(&open(&path), "a").unwrap();
    assert!(has(&AnswerCache::open(&path, &existing).unwrap(), "a"));
}

const WRITER: &str = "QUIPU_TEST_CACHE_WRITER";

/// Runs the calling test again in a new process, in which this writes until it is killed or fails.
fn spawn_writer(path: &Path, name: &str, shell_limit: Option<&str>) -> Child {
    let program = env::current_exe().unwrap();
    let mut command = Command::new(&program);
    if let Some(limit) = shell_limit {
        command = Command::new("sh");
        let script = format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" \"$@\"");
        command.arg("-c").arg(script).arg(program);
    }
    command.args(["--exact", thread::current().name().unwrap()]);
    command.env(WRITER, format!("{name}:{}", path.display()));
    let command = command.stdout(Stdio::null()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// In a writer's process, names each question on standard error once it is stored.
fn act_as_writer() {
    let Ok(task) = env::var(WRITER) else { return };
    let (name, path) = task.split_once(':').unwrap();
    let cache = open(path.as_ref());
    for question in (0..u64::MAX).map(|index| format!("{name} {index}")) {
        let (line, goes_on) = match store(&cache, &question) {
            Ok(()) => (format!("{question}\n"), true),
            Err(error) if error.kind() == ErrorKind::Busy => continue,
            Err(error) => (format!("failed: {error}\n"), false),
        };
        if io::stderr().write_all(line.as_bytes()).is_err() || !goes_on {
            std::process::exit(0);
        }
    }
}

fn lines(writer: &mut Child) -> impl Iterator<Item = String> + use<> {
    let reader = BufReader::new(writer.stderr.take().unwrap());
    reader.lines().map(Result::unwrap)
}

#[test]
fn processes_share_a_file_and_killing_them_loses_no_answer() {
    act_as_writer();
    let (_folder, path) = scratch();
    let mut rng = fastrand::Rng::with_seed(26);
    let mut stored = Vec::new();
    for round in 0..6 {
        let mut writers =
            ["x", "y"].map(|name| spawn_writer(&path, &format!("{name}{round}"), None));
        for writer in &mut writers {
            let mut lines = lines(writer);
            let count = rng.usize(1..150);
            stored.extend(lines.by_ref().take(count));
            assert!(writer.try_wait().unwrap().is_none(), "{:?}", stored.last());
            writer.kill().unwrap();
            writer.wait().unwrap();
            stored.extend(lines);
        }
        let cache = open(&path);
        cache.check().unwrap();
        for question in &stored {
            assert!(has(&cache, question), "{question} was lost");
        }
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_cannot_grow_is_reported_and_keeps_its_answers() {
    act_as_writer();
    let (_folder, path) = scratch();
    let mut writer = spawn_writer(&path, "x", Some("-f 600"));
    let mut stored: Vec<_> = lines(&mut writer).collect();
    assert!(writer.wait().unwrap().success());
    let failure = stored.pop().unwrap();
    assert!(failure.starts_with("failed: answer cache"), "{failure}");
    let cache = open(&path);
    cache.check().unwrap();
    assert!(!stored.is_empty() && stored.iter().all(|question| has(&cache, question)));
    assert_eq!(cache.usage().unwrap().entries, stored.len() as u64);
}
