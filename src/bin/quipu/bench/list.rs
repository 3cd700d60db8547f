//! `llama-bench`'s lists of numbers.

use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

const MAX_VALUES: usize = 4096;

/// Items with commas between: `N`, `FIRST-LAST`, `FIRST-LAST+STEP` or `FIRST-LAST*FACTOR`.
#[derive(Clone)]
pub struct List(Vec<usize>);

impl FromStr for List {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut values = Vec::new();
        for item in text.split(',') {
            let (range, step) = item.split_once(['+', '*']).unwrap_or((item, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (mut value, last, step) = (number(first)?, number(last)?, number(step)?);
            ensure!(value <= last, "the range {item} is empty");
            while value <= last {
                ensure!(
                    values.len() < MAX_VALUES,
                    "a list may have {MAX_VALUES} values at most"
                );
                values.push(value);
                let next = if item.contains('*') {
                    value * step
                } else {
                    value + step
                };
                ensure!(next > value, "the range {item} never ends");
                value = next;
            }
        }
        Ok(Self(values))
    }
}

/// A number small enough that sums and products of two cannot overflow.
pub fn number(text: &str) -> Result<usize> {
    let number = text.trim().parse::<u32>().ok();
    let number =
        number.with_context(|| format!("expected a whole number from 0 to {}", u32::MAX))?;
    Ok(number as usize)
}

/// The values of every use of a flag, or `default` if there was none.
pub fn merge(lists: &[List], default: usize) -> Vec<usize> {
    if lists.is_empty() {
        return vec![default];
    }
    lists.iter().flat_map(|list| &list.0).copied().collect()
}
