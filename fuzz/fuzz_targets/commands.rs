#![no_main]

#[path = "../../broker/tests/fuzzed/commands.rs"]
mod commands;

libfuzzer_sys::fuzz_target!(|input: &[u8]| commands::feed(input));
