//! One budget for everything that a recipe makes the worker keep.

use wasmtime::ResourceLimiter;

use crate::limits::{Limit, MAX_INSTANCES, MAX_MEMORIES, MAX_TABLES};

pub struct MemoryBudget {
    left: u64,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> Self {
        Self { left: bytes }
    }

    pub fn take(&mut self, bytes: usize) -> Result<(), Limit> {
        self.left = self.left.checked_sub(bytes as u64).ok_or(Limit::Memory)?;
        Ok(())
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.left += bytes as u64;
    }

    /// Past the budget this traps. A refusal would let the recipe fail in its own words, or go on.
    fn grow(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
        item_bytes: usize,
    ) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.take(desired.saturating_sub(current).saturating_mul(item_bytes))?;
        Ok(true)
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, 1)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(current, desired, maximum, size_of::<usize>())
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
