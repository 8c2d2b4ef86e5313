//! Which threads a run watches, and who each was at the time of a hit.

pub mod cgroup;
pub mod events;
pub mod pids;
pub mod scope;
pub mod table;
pub mod watch;
