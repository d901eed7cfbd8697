#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| osupgrade_boot::fuzz_grub_block(bytes));
