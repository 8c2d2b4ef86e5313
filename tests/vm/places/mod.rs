//! Finding the place, with the running kernel as the judge.

mod accepted;
mod hits;
mod sources;
