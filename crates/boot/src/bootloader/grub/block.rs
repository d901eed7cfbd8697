//! The format of GRUB's environment block.

use std::collections::HashSet;

use crate::bootloader::variables::Variables;
use crate::durable::SECTOR;

const SIGNATURE: &[u8] = b"# GRUB Environment Block\n";

/// The lines of a block, comments included and padding left out.
pub(super) fn parse(block: &[u8]) -> Result<Variables, &'static str> {
    let body = block.strip_prefix(SIGNATURE).ok_or("it does not start as an environment block")?;
    let (mut lines, mut line, mut escaped) = (Vec::new(), Vec::new(), false);
    for &byte in body {
        if byte == b'\n' && !escaped {
            lines.push(std::mem::take(&mut line));
        } else {
            line.push(byte);
        }
        escaped = byte == b'\\' && !escaped;
    }
    if !is_padding(&line) {
        return Err("its last line is cut off");
    }
    // If the power fails while `pack` moves variables to the second sector, they are in both
    // sectors. Keep the last of each.
    let mut seen = HashSet::new();
    lines.reverse();
    lines.retain(|line| !is_padding(line) && seen.insert(line.clone()));
    lines.reverse();
    Ok(Variables(lines))
}

fn is_padding(line: &[u8]) -> bool {
    line.iter().all(|&byte| byte == b'#')
}

/// A block as large as `old` that holds `variables`, or `None` if they do not fit.
///
/// The block has no checksum, so a change must stay inside one sector to be atomic. The lines that
/// `ours` picks therefore come first. If the rest then reach past that sector, they move out of it
/// altogether, and stay put whatever ours do later.
pub(super) fn pack(
    variables: &Variables,
    old: &[u8],
    ours: impl Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let lines = |mine: bool| -> Vec<u8> {
        let picked = variables.0.iter().filter(|line| ours(line) == mine);
        picked.flat_map(|line| line.iter().chain(b"\n")).copied().collect()
    };
    let mut block = [SIGNATURE, &lines(true)].concat();
    let others = lines(false);
    let spills =
        block.len() + others.len() > SECTOR || !is_padding(old.get(SECTOR..).unwrap_or(&[]));
    if spills && block.len() < SECTOR && SECTOR + others.len() < old.len() {
        // The newline that ends the padding goes into the second sector. That sector is written
        // first, and then still parses when it follows the old first sector.
        block.resize(SECTOR, b'#');
        block.push(b'\n');
    }
    block.extend(others);
    (block.len() <= old.len()).then(|| {
        block.resize(old.len(), b'#');
        block
    })
}
