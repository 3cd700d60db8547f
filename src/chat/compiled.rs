//! Keeps the grammars that were used last, so that each turn need not compile its own again.

use std::sync::{Arc, Mutex};

use crate::error::{Result, TryClone};
use crate::os::lock;
use crate::sample::Constraint;

const CAPACITY: usize = 16;

/// Constraints by what they were made from, the most recently used last. Clones share them.
#[derive(Debug)]
pub(crate) struct Compiled<K>(Arc<Mutex<Vec<(K, Constraint)>>>);

impl<K> Clone for Compiled<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> Default for Compiled<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: TryClone + PartialEq> Compiled<K> {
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
        let (constraint, key) = (compile()?, key.try_clone()?);
        let mut known = lock(&self.0);
        if known.len() == CAPACITY {
            known.remove(0);
        }
        known.push((key, constraint.clone()));
        Ok(constraint)
    }
}
