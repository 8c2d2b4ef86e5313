//! Facts about the machine that we run on: who can write a file, and what /proc lists.
