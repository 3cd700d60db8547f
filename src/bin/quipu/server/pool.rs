//! Loads stored models on demand, and unloads them to stay within a memory budget.

use std::sync::{Arc, Mutex, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use axum::http::StatusCode;
use indicatif::HumanBytes;

use super::failure::{Failure, Outcome};
use super::served::{Description, Offer, Served};
use super::{Args, Server, lock};
use crate::console;
use crate::options::Chosen;
use crate::store::{Name, Store, Stored};

const LOOK_FOR_IDLE_EVERY: Duration = Duration::from_secs(1);
const LOOK_AGAIN_EVERY: Duration = Duration::from_millis(10);

struct Entry {
    stored: Stored,
    /// Each request holds a clone.
    served: Arc<Served>,
    bytes: u64,
    last_used: Instant,
    /// It takes no more requests, so that the one that waits for its room does not wait for ever.
    is_leaving: bool,
}

impl Entry {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.served) > 1
    }

    fn unload(self) {
        drop(self.served);
        console::note(format_args!("unloaded {}", self.stored.name));
    }
}

pub struct Pool {
    store: Store,
    budget: u64,
    max_models: usize,
    keep_alive: Duration,
    entries: Mutex<Vec<Entry>>,
    /// Held while a model is loaded or unloaded. It comes before `entries`.
    changing: Mutex<()>,
    descriptions: Mutex<Vec<(Stored, Arc<Description>)>>,
}

fn offer(stored: &Stored) -> Offer {
    Offer {
        chosen: Chosen::stored(stored),
        adapters: stored.adapters().collect(),
        created: stored.manifest.created,
    }
}

impl Pool {
    pub fn new(args: &Args) -> Result<Self> {
        let budget = (args.context.memory_budget).or_else(quipu::available_memory);
        Ok(Self {
            store: Store::open()?,
            budget: budget.unwrap_or(u64::MAX),
            max_models: Some(args.models_max)
                .filter(|&most| most > 0)
                .unwrap_or(usize::MAX),
            keep_alive: Duration::from_secs(args.keep_alive as u64),
            entries: Mutex::default(),
            changing: Mutex::default(),
            descriptions: Mutex::default(),
        })
    }

    /// Unloads idle models, for ever.
    pub fn keep(&self) -> Result<()> {
        match self.store.models()?.len() {
            0 => console::note("no model is stored yet: try quipu pull smollm2"),
            count => console::note(format_args!("stored models to load on demand: {count}")),
        }
        loop {
            thread::sleep(LOOK_FOR_IDLE_EVERY);
            let _changing = lock(&self.changing);
            let has_expired = |entry: &mut Entry| {
                if entry.is_busy() {
                    entry.last_used = Instant::now();
                }
                !entry.is_busy() && entry.last_used.elapsed() >= self.keep_alive
            };
            let expired = Vec::from_iter(lock(&self.entries).extract_if(.., has_expired));
            expired.into_iter().for_each(Entry::unload);
        }
    }

    pub fn find(&self, name: Option<&str>) -> Outcome<Stored> {
        let name = name.ok_or_else(|| Failure::field("model", "is missing: see /v1/models"))?;
        let found = name.parse::<Name>().ok().map(|name| self.store.find(&name));
        found.transpose()?.flatten().ok_or_else(|| {
            let name = format!("{name:.100}");
            let message = format!("no model is named {name:?}: see /v1/models, or quipu pull");
            Failure::new(StatusCode::NOT_FOUND, "model_not_found", message)
        })
    }

    pub fn describe(&self, server: &Server, stored: &Stored) -> Result<Arc<Description>> {
        if let Some((_, description)) = lock(&self.descriptions)
            .iter()
            .find(|(other, _)| other == stored)
        {
            return Ok(Arc::clone(description));
        }
        let description = offer(stored).describe(server);
        let description = Arc::new(description.context(stored.name.clone())?);
        let mut known = lock(&self.descriptions);
        known.retain(|(other, _)| other.name != stored.name);
        known.push((stored.clone(), Arc::clone(&description)));
        Ok(description)
    }

    /// One that cannot be used is left out, with a warning.
    pub fn describe_all(&self, server: &Server) -> Result<Vec<Arc<Description>>> {
        let describe = |stored| {
            let description = self.describe(server, &stored);
            description
                .inspect_err(|error| log::warn!("{error:#}"))
                .ok()
        };
        Ok(Vec::from_iter(
            self.store.models()?.into_iter().filter_map(describe),
        ))
    }

    pub fn loaded(&self) -> Vec<Arc<Served>> {
        Vec::from_iter(lock(&self.entries).iter().map(|it| Arc::clone(&it.served)))
    }

    /// Loads the model if it is not loaded. Waiting for that ends as soon as `is_wanted` fails.
    pub fn get(
        &self,
        server: &Server,
        stored: &Stored,
        is_wanted: &dyn Fn() -> Outcome<()>,
    ) -> Outcome<Arc<Served>> {
        let bytes = self.describe(server, stored)?.bytes;
        if bytes > self.budget {
            let (name, [bytes, budget]) = (&stored.name, [bytes, self.budget].map(HumanBytes));
            let message = format!(
                "{name} needs {bytes}, and the budget is {budget}: raise --memory-budget, or lower -c"
            );
            return Err(Failure::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "out_of_memory",
                message,
            ));
        }
        let mut changing = None;
        loop {
            if let Some(served) = self.take_up(stored) {
                return Ok(served);
            }
            is_wanted()?;
            if changing.is_some() {
                break;
            }
            changing = match self.changing.try_lock() {
                Ok(held) => Some(held),
                Err(TryLockError::Poisoned(held)) => Some(held.into_inner()),
                Err(TryLockError::WouldBlock) => {
                    thread::sleep(LOOK_AGAIN_EVERY);
                    None
                }
            };
        }
        self.make_room(&stored.name, bytes, is_wanted)?;
        let served = Arc::new(offer(stored).load(server).context(stored.name.clone())?);
        console::note(format_args!("loaded {}", stored.name));
        lock(&self.entries).push(Entry {
            stored: stored.clone(),
            served: Arc::clone(&served),
            bytes,
            last_used: Instant::now(),
            is_leaving: false,
        });
        Ok(served)
    }

    fn take_up(&self, stored: &Stored) -> Option<Arc<Served>> {
        let mut entries = lock(&self.entries);
        let entry = (entries.iter_mut()).find(|it| it.stored == *stored && !it.is_leaving)?;
        entry.last_used = Instant::now();
        Some(Arc::clone(&entry.served))
    }

    /// An older model of that name goes first. Then, while room is short, go the idle ones before the
    /// busy ones, and the least recently used first.
    fn make_room(
        &self,
        name: &Name,
        bytes: u64,
        is_wanted: &dyn Fn() -> Outcome<()>,
    ) -> Outcome<()> {
        loop {
            let mut entries = lock(&self.entries);
            entries
                .iter_mut()
                .for_each(|entry| entry.is_leaving = false);
            is_wanted()?;
            let used: u64 = entries.iter().map(|entry| entry.bytes).sum();
            let is_short = used > self.budget - bytes || entries.len() >= self.max_models;
            let rank = |it: &Entry| (it.stored.name != *name, it.is_busy(), it.last_used);
            let first = (0..entries.len()).min_by_key(|&index| rank(&entries[index]));
            let Some(first) = first.filter(|&it| is_short || entries[it].stored.name == *name)
            else {
                return Ok(());
            };
            entries[first].is_leaving = true;
            let idle = (!entries[first].is_busy()).then(|| entries.swap_remove(first));
            drop(entries);
            match idle {
                Some(entry) => entry.unload(),
                None => thread::sleep(LOOK_AGAIN_EVERY),
            }
        }
    }
}
