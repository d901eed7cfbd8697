//! What must hold of any bytes that are read as an environment. `fuzz/` calls this.

use super::image::{Image, pack};

/// An environment that parses can be written again with one more variable, and loses none of its
/// own. A fuzzer cannot guess a CRC, so `data` is also tried behind the right one.
pub fn fuzz_uboot_environment(data: &[u8]) {
    for counter in [None, data.last().copied()] {
        let redundant = counter.is_some();
        let _ = Image::parse(data, redundant);
        let bytes = [&crc32fast::hash(data).to_ne_bytes(), counter.as_slice(), data].concat();
        let mut image = Image::parse(&bytes, redundant).expect("its CRC is right");
        let _ = image.variables.marker();
        image.variables.set("OSUPGRADE_STATE", "confirmed");
        if let Some(packed) = pack(&image.variables, counter, &bytes) {
            assert_eq!(packed.len(), bytes.len());
            assert_eq!(Image::parse(&packed, redundant), Some(image));
        }
    }
}
