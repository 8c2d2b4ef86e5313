//! The probebox command line.

fn main() {}
