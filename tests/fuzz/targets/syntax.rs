#![no_main]

use probebox_debuginfo::{PlaceSpec, ValueSpec, split_definition};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<PlaceSpec>().map(|place| place.to_string());
    let _ = text.parse::<ValueSpec>().map(|value| value.to_string());
    let _ = split_definition(text);
    probebox_engine::fuzzing::filter(text);
});
