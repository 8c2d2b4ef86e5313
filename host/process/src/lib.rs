//! User programs and their processes: files, mappings, libraries and stacks.
