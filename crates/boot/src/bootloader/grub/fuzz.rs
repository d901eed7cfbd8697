//! What must hold of any bytes that are read as an environment block. `fuzz/` calls this.

use super::block::{pack, parse};

/// A block that parses can be written again with one more variable, and loses none of its own.
pub fn fuzz_grub_block(bytes: &[u8]) {
    let Ok(mut variables) = parse(bytes) else { return };
    let _ = variables.marker();
    variables.set("OSUPGRADE_STATE", "confirmed");
    let Some(packed) = pack(&variables, bytes, |line| line.starts_with(b"OSUPGRADE_")) else {
        return;
    };
    assert_eq!(packed.len(), bytes.len());
    let mut again = parse(&packed).expect("a block that we wrote parses");
    assert_eq!(again.get("OSUPGRADE_STATE"), Some("confirmed"));
    again.0.sort();
    variables.0.sort();
    assert_eq!(again, variables);
}
