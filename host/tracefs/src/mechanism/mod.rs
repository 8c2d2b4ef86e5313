//! The ways in which the kernel can watch a site. `plan` picks one for each probe and `arming` carries
//! that out, each through the mechanism's own file.

pub mod armed;
pub mod arming;
pub mod event;
pub mod filter_functions;
mod fprobe;
mod ftrace;
mod hist;
mod kprobe;
pub mod oversize;
pub mod plan;
mod tracepoint;
mod uprobe;
