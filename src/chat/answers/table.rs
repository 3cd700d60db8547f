//! The answer cache's queries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, OptionalExtension, Params, Transaction, params};
use twox_hash::XxHash3_128;

use super::sqlite::{self, Checked, damaged};
use super::{AnswerCacheOptions, CacheUsage, Entry, Store};
use crate::engine::AnswerKey;

use crate::error::{Error, ErrorKind, Result, ensure, try_copy, try_push};

/// A hit is written at once, unless it follows another within this time.
const HIT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_UNWRITTEN_HITS: usize = 4096;
/// Finding the stalest answers reads every entry, so this share of the cap is freed at a time.
const SHARE_FREED: u64 = 64;

pub(super) struct Table {
    path: PathBuf,
    options: AnswerCacheOptions,
    connection: Option<Connection>,
    /// Once this is found, the file is not touched again.
    damage: Option<Error>,
    /// Each entry's hits that are not in the file yet, and the time of the last, in the file's order.
    hits: BTreeMap<[u8; 16], (i64, i64)>,
    hits_written: Option<Instant>,
}

/// Microseconds of Unix time.
fn now() -> i64 {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    signed(time.as_micros())
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn checksum(key: &AnswerKey, record: &[u8]) -> [u8; 16] {
    (XxHash3_128::oneshot(record) ^ u128::from_le_bytes(key.0)).to_le_bytes()
}

fn execute(file: &Connection, sql: &str, values: impl Params) -> Result<usize> {
    let mut statement = file.prepare_cached(sql).checked()?;
    statement.execute(values).checked()
}

/// Deletes the entries that meet `condition`, and counts them.
fn remove(file: &Transaction, condition: &str, values: impl Params + Copy) -> Result<usize> {
    let texts =
        format!("DELETE FROM answers WHERE id IN (SELECT id FROM entries WHERE {condition})");
    execute(file, &texts, values)?;
    execute(
        file,
        &format!("DELETE FROM entries WHERE {condition}"),
        values,
    )
}

/// Deletes what has gone unused for longest, until the file is down to `bytes` or to `spared`.
fn evict(file: &Transaction, spared: &AnswerKey, bytes: u64) -> Result<()> {
    let sql = "SELECT key FROM entries WHERE key != ? ORDER BY used LIMIT 1024";
    let mut query = file.prepare_cached(sql).checked()?;
    loop {
        let stalest = query.query_map([spared.0], |row| row.get(0)).checked()?;
        let stalest = stalest.collect::<Result<Vec<[u8; 16]>, _>>().checked()?;
        let mut removed = 0;
        for key in stalest {
            removed += remove(file, "key = ?", [key])?;
            if sqlite::used_bytes(file)? <= bytes {
                return Ok(());
            }
        }
        if removed == 0 {
            return Ok(());
        }
    }
}

impl Table {
    pub fn new(path: &Path, options: &AnswerCacheOptions) -> Self {
        Self {
            path: path.to_owned(),
            options: options.clone(),
            connection: None,
            damage: None,
            hits: BTreeMap::new(),
            hits_written: None,
        }
    }

    /// Entries made at or before this time have expired.
    fn cutoff(&self) -> i64 {
        let age = self.options.max_age;
        age.map_or(i64::MIN, |age| now() - signed(age.as_micros()))
    }

    fn with_file<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        if let Some(damage) = &self.damage {
            return Err(damage.clone());
        }
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => sqlite::connect(&self.path, self.options.create)?,
        };
        let outcome = work(&mut connection);
        match &outcome {
            Err(error) if error.kind() == ErrorKind::Malformed => {
                self.damage = Some(error.clone());
                sqlite::abandon(connection, &self.path);
            }
            _ => self.connection = Some(connection),
        }
        outcome
    }

    /// Does `work` and writes the waiting hits, all or nothing.
    fn write<T>(&mut self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let mut hits = std::mem::take(&mut self.hits);
        let outcome = self.with_file(|connection| {
            let file = sqlite::begin_writing(connection)?;
            // A newer program may have converted the file since it was opened.
            sqlite::check_version(&file)?;
            for (key, (count, used)) in &hits {
                let sql = "UPDATE entries SET hits = hits + ?, used = max(used, ?) WHERE key = ?";
                execute(&file, sql, params![count, used, key])?;
            }
            let result = work(&file)?;
            file.commit().checked()?;
            Ok(result)
        });
        // Counts are not worth holding without bound for a file that stays locked.
        if outcome.is_ok() || hits.len() >= MAX_UNWRITTEN_HITS {
            hits.clear();
        }
        self.hits = hits;
        outcome
    }

    fn write_hits(&mut self) -> Result<()> {
        if self.hits.is_empty() {
            return Ok(());
        }
        self.hits_written = Some(Instant::now());
        self.write(|_| Ok(()))
    }
}

impl Store for Table {
    fn connect(&mut self) -> Result<()> {
        self.with_file(|_| Ok(()))
    }

    fn check(&mut self) -> Result<()> {
        self.with_file(|file| {
            let verdict: String = sqlite::pragma(file, "PRAGMA quick_check(1)")?;
            match verdict.lines().last() {
                Some("ok") => Ok(()),
                fault => Err(damaged(fault.unwrap_or_default())),
            }
        })?;
        self.write(|_| Ok(()))
    }

    fn find(&mut self, key: &AnswerKey) -> Result<Option<Vec<u8>>> {
        let cutoff = self.cutoff();
        self.with_file(|file| {
            let sql = "SELECT checksum, record FROM entries JOIN answers USING (id) \
                WHERE key = ? AND created > ?";
            let mut query = file.prepare_cached(sql).checked()?;
            let found = query.query_row(params![key.0, cutoff], |row| {
                Ok(verified(key, row.get(0)?, row.get_ref(1)?.as_blob()?))
            });
            found.optional().checked()?.transpose()
        })
    }

    fn count_hit(&mut self, key: &AnswerKey) -> Result<()> {
        let (count, used) = self.hits.entry(key.0).or_default();
        (*count, *used) = (*count + 1, now());
        let in_burst = (self.hits_written).is_some_and(|time| time.elapsed() < HIT_INTERVAL);
        match in_burst && self.hits.len() < MAX_UNWRITTEN_HITS {
            true => Ok(()),
            false => self.write_hits(),
        }
    }

    fn insert(
        &mut self,
        key: &AnswerKey,
        [model, question]: [&str; 2],
        record: &[u8],
    ) -> Result<()> {
        let (cutoff, cap) = (self.cutoff(), self.options.max_bytes);
        let ensure_room = |fits: bool| {
            let len = record.len();
            ensure!(
                fits,
                Io,
                "an answer of {len} bytes does not fit in its cap of {cap}"
            );
            Ok(())
        };
        ensure_room(record.len() as u64 <= cap)?;
        self.write(|file| {
            remove(file, "key = ?", [key.0])?;
            remove(file, "created <= ?", [cutoff])?;
            let values = params![model, question, checksum(key, record), record];
            execute(
                file,
                "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?)",
                values,
            )?;
            let values = params![key.0, file.last_insert_rowid(), now()];
            execute(
                file,
                "INSERT INTO entries VALUES (?1, ?2, ?3, ?3, 0)",
                values,
            )?;
            if sqlite::used_bytes(file)? > cap {
                evict(file, key, cap - cap / SHARE_FREED)?;
            }
            ensure_room(sqlite::used_bytes(file)? <= cap)
        })
    }

    fn list(&mut self, offset: usize, limit: usize) -> Result<Vec<Entry>> {
        // A file that cannot be written can still be listed.
        let _ = self.write_hits();
        let cutoff = self.cutoff();
        self.with_file(|file| {
            let sql = "SELECT key, model, question, checksum, record, hits, created, used \
                FROM entries JOIN answers USING (id) WHERE created > ? \
                ORDER BY created DESC, id DESC LIMIT ? OFFSET ?";
            let mut query = file.prepare(sql).checked()?;
            let rows = query.query_map([cutoff, signed(limit), signed(offset)], |row| {
                let key = AnswerKey(row.get(0)?);
                let number = |column| row.get(column).map(|n: i64| n.max(0) as u64);
                let entry = Entry {
                    key,
                    model: row.get(1)?,
                    question: row.get(2)?,
                    record: Vec::new(),
                    hits: number(5)?,
                    created: number(6)? / 1_000_000,
                    last_used: number(7)? / 1_000_000,
                };
                let record = verified(&key, row.get(3)?, row.get_ref(4)?.as_blob()?);
                Ok(record.map(|record| Entry { record, ..entry }))
            });
            let mut entries = Vec::new();
            for row in rows.checked()? {
                try_push(&mut entries, row.checked()??, "the list of answers")?;
            }
            Ok(entries)
        })
    }

    fn delete(&mut self, key: Option<&AnswerKey>) -> Result<u64> {
        let count = self.write(|file| match key {
            Some(key) => remove(file, "key = ?", [key.0]),
            None => {
                execute(file, "DELETE FROM answers", [])?;
                execute(file, "DELETE FROM entries", [])
            }
        })?;
        // This gives the space back now, if no other process is reading.
        let _ =
            self.with_file(|file| sqlite::pragma::<i64>(file, "PRAGMA wal_checkpoint(TRUNCATE)"));
        Ok(count as u64)
    }

    fn usage(&mut self) -> Result<CacheUsage> {
        let cutoff = self.cutoff();
        self.with_file(|file| {
            let sql = "SELECT count(*) FROM entries WHERE created > ?";
            let entries: i64 = file.query_row(sql, [cutoff], |row| row.get(0)).checked()?;
            Ok(CacheUsage {
                entries: entries as u64,
                bytes: sqlite::used_bytes(file)?,
            })
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let _ = self.write_hits();
    }
}

/// SQLite checks its trees, but not what they hold.
fn verified(key: &AnswerKey, expected: [u8; 16], record: &[u8]) -> Result<Vec<u8>> {
    if checksum(key, record) != expected {
        return Err(damaged(format_args!("answer {key} fails its checksum")));
    }
    try_copy(record, "a cached answer")
}
