//! The one dialect of wildcard patterns.
