//! The ways in which the kernel can watch a site, and the choice among them.

pub mod armed;
pub mod arming;
pub mod catalog;
pub mod events;
pub mod hist;
pub mod oversize;
pub mod plan;
pub mod tracer;
