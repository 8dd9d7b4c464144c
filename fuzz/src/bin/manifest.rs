#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ostraca_fuzz::manifest::run(input);
});
