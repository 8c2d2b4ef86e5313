//! Finding the place, offline.

mod files;
mod fixture;
mod kernels;
mod processors;
mod releases;
mod selecting;
