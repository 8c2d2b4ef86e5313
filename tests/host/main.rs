//! Tests that need no privileges and no running kernel: they look at kernels' files through `--root`.

mod commands;
mod harness;
mod hostile;
mod places;
mod policy;
