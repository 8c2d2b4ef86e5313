//! Arms probes through tracefs, reads their hits and removes them.
