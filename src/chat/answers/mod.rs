//! The answer cache: finished replies, kept in an SQLite file.
// Without the feature there is no store, and nothing reads what would be given to one.
#![cfg_attr(not(feature = "answer-cache"), allow(dead_code))]

mod record;
#[cfg(feature = "answer-cache")]
mod sqlite;
#[cfg(feature = "answer-cache")]
mod table;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;

pub(crate) use self::record::{Piece, Record, Span, key_of};
use crate::engine::AnswerKey;
use crate::error::{Result, ensure, error, try_collect, try_format, try_join};
use crate::os::lock;
use crate::text::json;

/// Room for the empty tables and a few answers.
const SMALLEST_CAP: u64 = 64 << 10;
/// How much of a model's name and of a question is kept for the list.
const LABEL_BYTES: usize = 200;

/// How an [`AnswerCache`] is kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AnswerCacheOptions {
    /// The most that the file may hold: 64 MiB by default, and at least 64 KiB. The answers that
    /// have gone unused for longest make room for new ones.
    pub max_bytes: u64,
    /// How long after it was stored an answer expires. By default it never does.
    pub max_age: Option<Duration>,
    /// Whether a missing file is made, as it is by default. Otherwise opening one is an error.
    pub create: bool,
}

impl Default for AnswerCacheOptions {
    fn default() -> Self {
        Self {
            max_bytes: 64 << 20,
            max_age: None,
            create: true,
        }
    }
}

/// An item of [`AnswerCache::list`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CachedAnswer {
    /// What [`AnswerCache::delete`] takes, and what a reply's last event gives.
    pub key: String,
    /// The model's name.
    pub model: String,
    /// The start of the last message before the answer.
    pub question: String,
    /// The answer's text, and then a line for each tool call.
    pub answer: String,
    /// The size of the answer's record.
    pub bytes: u64,
    /// How often it has been replayed.
    pub hits: u64,
    /// When it was stored, in seconds of Unix time.
    pub created: u64,
    /// When it was last stored or replayed.
    pub last_used: u64,
}

/// How much an [`AnswerCache`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheUsage {
    /// The answers that have not expired.
    pub entries: u64,
    /// The file's size, which [`AnswerCacheOptions::max_bytes`] caps.
    pub bytes: u64,
}

struct Entry {
    key: AnswerKey,
    model: String,
    question: String,
    record: Vec<u8>,
    hits: u64,
    created: u64,
    last_used: u64,
}

trait Store: Send {
    fn connect(&mut self) -> Result<()>;
    fn check(&mut self) -> Result<()>;
    fn find(&mut self, key: &AnswerKey) -> Result<Option<Vec<u8>>>;
    fn count_hit(&mut self, key: &AnswerKey) -> Result<()>;
    /// The labels are the model's name and the question.
    fn insert(&mut self, key: &AnswerKey, labels: [&str; 2], record: &[u8]) -> Result<()>;
    fn list(&mut self, offset: usize, limit: usize) -> Result<Vec<Entry>>;
    /// Deletes one entry, or all, and says how many went.
    fn delete(&mut self, key: Option<&AnswerKey>) -> Result<u64>;
    fn usage(&mut self) -> Result<CacheUsage>;
}

#[cfg(feature = "answer-cache")]
fn new_store(path: &Path, options: &AnswerCacheOptions) -> Result<Arc<Mutex<dyn Store>>> {
    Ok(Arc::new(Mutex::new(table::Table::new(path, options))))
}

#[cfg(not(feature = "answer-cache"))]
fn new_store(_: &Path, _: &AnswerCacheOptions) -> Result<Arc<Mutex<dyn Store>>> {
    Err(error!(
        Unsupported,
        "this build lacks the answer-cache feature"
    ))
}

/// A file of finished replies, which are replayed when the same thing is asked again.
///
/// Clones share one connection. Any threads, models and processes may use one file.
#[derive(Clone)]
pub struct AnswerCache {
    path: PathBuf,
    store: Arc<Mutex<dyn Store>>,
}

impl AnswerCache {
    /// Opens the file, or makes it.
    ///
    /// A file that cannot be used is no error here, since replies go on without it. Each use
    /// reports it, and so does [`Self::check`].
    pub fn open(path: &Path, options: &AnswerCacheOptions) -> Result<Self> {
        ensure!(
            options.max_bytes >= SMALLEST_CAP,
            InvalidArgument,
            "the answer cache's max_bytes is {}, and the least is {SMALLEST_CAP}",
            options.max_bytes
        );
        // SQLite gives meanings to relative names such as `:memory:` and `file:x`.
        let absolute = std::path::absolute(path)
            .map_err(|cause| error!(InvalidArgument, "the answer cache's path: {cause}"))?;
        let cache = Self {
            path: path.to_owned(),
            store: new_store(&absolute, options)?,
        };
        let connected = cache.with_store(|store| store.connect());
        if !options.create && !absolute.exists() {
            connected?;
        }
        Ok(cache)
    }

    /// Reads the whole file, and says why it cannot be used now, if it cannot.
    pub fn check(&self) -> Result<()> {
        self.with_store(|store| store.check())
    }

    /// At most `limit` answers, from the newest, after skipping `offset`.
    pub fn list(&self, offset: usize, limit: usize) -> Result<Vec<CachedAnswer>> {
        self.with_store(|store| {
            try_collect(
                store.list(offset, limit)?.into_iter().map(listed),
                "the list of answers",
            )
        })
    }

    /// [`Self::list`] as a JSON array of objects.
    pub fn list_json(&self, offset: usize, limit: usize) -> Result<String> {
        try_format!("{}", json::written(&self.list(offset, limit)?))
    }

    /// Deletes an answer, and says whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        let key = key.parse()?;
        self.with_store(|store| Ok(store.delete(Some(&key))? > 0))
    }

    /// Deletes every answer, and says how many there were.
    pub fn clear(&self) -> Result<u64> {
        self.with_store(|store| store.delete(None))
    }

    /// Counts the answers and the bytes.
    pub fn usage(&self) -> Result<CacheUsage> {
        self.with_store(|store| store.usage())
    }

    pub(crate) fn find(&self, key: &AnswerKey) -> Result<Option<Record>> {
        self.with_store(|store| store.find(key)?.as_deref().map(Record::decode).transpose())
    }

    /// Apart from [`Self::find`], so that an answer is given even if the file cannot be written.
    pub(crate) fn count_hit(&self, key: &AnswerKey) -> Result<()> {
        self.with_store(|store| store.count_hit(key))
    }

    pub(crate) fn insert(
        &self,
        key: &AnswerKey,
        model: &str,
        question: &str,
        record: &Record,
    ) -> Result<()> {
        let labels = [model, question].map(label);
        let record = record.encode()?;
        self.with_store(|store| store.insert(key, labels, &record))
    }

    fn with_store<T>(&self, work: impl FnOnce(&mut dyn Store) -> Result<T>) -> Result<T> {
        let mut store = lock(&self.store);
        work(&mut *store)
            .map_err(|error| error.about(format_args!("answer cache {}", self.path.display())))
    }
}

impl fmt::Debug for AnswerCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_tuple("AnswerCache")
            .field(&self.path)
            .finish()
    }
}

pub(super) fn label(text: &str) -> &str {
    &text[..text.floor_char_boundary(LABEL_BYTES)]
}

fn listed(entry: Entry) -> Result<CachedAnswer> {
    let message = Record::decode(&entry.record)?.message()?;
    let text = Some(message.content).filter(|text| !text.is_empty());
    let calls = message.tool_calls.iter();
    let calls = calls.map(|call| try_format!("{}({})", call.name, call.arguments));
    Ok(CachedAnswer {
        key: entry.key.to_string(),
        model: entry.model,
        question: entry.question,
        answer: try_join(text.map(Ok).into_iter().chain(calls), "\n")?,
        bytes: entry.record.len() as u64,
        hits: entry.hits,
        created: entry.created,
        last_used: entry.last_used,
    })
}

/// Stores an answer that no model gave, with an event and a token for each word.
#[cfg(feature = "tools")]
pub fn store_answer(cache: &AnswerCache, question: &str, answer: &str) -> Result<()> {
    let words = answer.split_inclusive(' ').zip(10_000..);
    let pieces = words.map(|(word, token)| Piece::Text(Span(word.into(), vec![token], Vec::new())));
    let record = Record {
        pieces: pieces.collect(),
        ..Record::default()
    };
    cache.insert(&key_of(&[question.as_bytes()]), "none", question, &record)
}

/// Looks up what [`store_answer`] stored, as a reply would, and counts the hit.
#[cfg(feature = "tools")]
pub fn find_answer(cache: &AnswerCache, question: &str) -> Result<Option<String>> {
    let key = key_of(&[question.as_bytes()]);
    let Some(record) = cache.find(&key)? else {
        return Ok(None);
    };
    cache.count_hit(&key)?;
    Ok(Some(record.message()?.content))
}
