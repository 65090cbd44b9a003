//! What the fuzzer's targets check, on its starting inputs, on what it has found, and on seeded inputs.

mod commands;
mod parsers;

fn inputs(directory: &str) -> Vec<Vec<u8>> {
    let files = std::fs::read_dir(format!("{}/tests/fuzzed/{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect()
}

#[test]
fn no_input_makes_a_parser_panic() {
    let inputs = inputs("inputs");
    assert!(inputs.len() >= 6, "each parser has an input");
    for input in inputs {
        parsers::feed(&input);
        let mut random = fastrand::Rng::with_seed(input.len() as u64);
        for _ in 0..2000 {
            let mut mutated = input.clone();
            for _ in 0..random.usize(1..4) {
                mutated[random.usize(..input.len())] = random.u8(..);
            }
            parsers::feed(&mutated);
        }
    }
}

#[test]
fn no_sequence_of_commands_breaks_a_live_broker() {
    for input in inputs("conversations") {
        commands::feed(&input);
    }
    for seed in 0..1000 {
        let mut input = vec![0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        assert!(std::panic::catch_unwind(|| commands::feed(&input)).is_ok(), "seed {seed} failed");
    }
}
