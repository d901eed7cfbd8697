#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| osupgrade_image::fuzz_deflate(bytes));
