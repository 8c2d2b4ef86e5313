//! Tests that need no privileges and no running kernel: they look at kernels' files through `--root`.

mod arm64;
mod check;
mod commands;
mod conntrack;
mod guests;
mod habits;
mod harness;
mod hostile;
mod languages;
mod manual;
mod merge;
mod places;
mod policy;
mod programs;
mod recording;
mod values;
mod wit;
