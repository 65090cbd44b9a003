//! The inputs in `inputs/`, and seeded mutations of them, must not make a parser panic.
//! They start the fuzzer off, and whatever it finds is added to them.

mod parsers;

#[test]
fn no_input_makes_a_parser_panic() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzzed/inputs")).unwrap();
    let inputs: Vec<Vec<u8>> = files.map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(inputs.len() >= 6, "each parser has an input");
    for input in inputs {
        parsers::feed(&input);
        let mut random = fastrand::Rng::with_seed(input.len() as u64);
        for _ in 0..2000 {
            let mut mutated = input.clone();
            (0..random.usize(1..4)).for_each(|_| mutated[random.usize(..input.len())] = random.u8(..));
            parsers::feed(&mutated);
        }
    }
}
