//! The text of definitions and filters, and how to get values back out of what they record.

pub mod filter;
pub mod kernel_fetches;
pub mod syntax;
pub mod user_fetches;
