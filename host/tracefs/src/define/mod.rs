//! The text of definitions and filters, and how to get values back out of what they record.

pub mod copies;
pub mod fetch;
pub mod filter;
pub mod syntax;
pub mod tracepoint;
