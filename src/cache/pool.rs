//! Hands out the numbers of pages or states, and counts who uses each.

use crate::error::{Result, error, try_with_capacity};

pub(super) struct Pool {
    /// For each item that was ever taken.
    users: Vec<u32>,
    /// These are taken first, since their memory is already there.
    freed: Vec<u32>,
    capacity: usize,
}

impl Pool {
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            users: try_with_capacity(capacity, "the cache's pool")?,
            freed: try_with_capacity(capacity, "the cache's pool")?,
            capacity,
        })
    }

    pub fn take(&mut self) -> Result<u32> {
        let item = match self.freed.pop() {
            Some(item) => item,
            None if self.users.len() < self.capacity => {
                self.users.push(0);
                self.users.len() as u32 - 1
            }
            None => return Err(error!(Internal, "the cache's pool is empty")),
        };
        Ok(self.share(item))
    }

    /// Adds a user to `item`, and returns it.
    pub fn share(&mut self, item: u32) -> u32 {
        self.users[item as usize] += 1;
        item
    }

    pub fn release(&mut self, item: u32) {
        self.users[item as usize] -= 1;
        if self.users[item as usize] == 0 {
            self.freed.push(item);
        }
    }

    /// The items in use, and the items that were ever used.
    #[cfg(test)]
    pub fn census(&self) -> (usize, usize) {
        (self.users.len() - self.freed.len(), self.users.len())
    }
}
