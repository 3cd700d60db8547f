//! Keeps the grammars that were used last, so that each turn need not compile its own again.

use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::os::lock;
use crate::sample::Constraint;

const CAPACITY: usize = 16;

/// Constraints by what they were made from, the most recently used last. Clones share them.
#[derive(Clone, Debug)]
pub(crate) struct Compiled<K>(Arc<Mutex<Vec<(K, Constraint)>>>);

impl<K> Default for Compiled<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Clone + PartialEq> Compiled<K> {
    /// Other threads do not wait for `compile`.
    pub fn get_or(
        &self,
        key: &K,
        compile: impl FnOnce() -> Result<Constraint>,
    ) -> Result<Constraint> {
        let mut known = lock(&self.0);
        if let Some(place) = known.iter().position(|(known, _)| known == key) {
            let constraint = known[place].1.clone();
            known[place..].rotate_left(1);
            return Ok(constraint);
        }
        drop(known);
        let constraint = compile()?;
        let mut known = lock(&self.0);
        if known.len() == CAPACITY {
            known.remove(0);
        }
        known.push((key.clone(), constraint.clone()));
        Ok(constraint)
    }
}
