#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| probebox_debuginfo::fuzzing::btf(bytes));
