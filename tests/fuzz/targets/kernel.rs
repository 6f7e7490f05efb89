#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    kernspan_parser_checks::kernel(input);
});
