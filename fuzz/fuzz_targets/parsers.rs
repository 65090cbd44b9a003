#![no_main]

#[path = "../../broker/tests/fuzzed/parsers.rs"]
mod parsers;

libfuzzer_sys::fuzz_target!(|input: &[u8]| parsers::feed(input));
