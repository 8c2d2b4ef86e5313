#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| drop(probebox_sandbox::decode(frame)));
