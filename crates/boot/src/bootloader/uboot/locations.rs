//! The format of `fw_env.config`.

use std::fmt;
use std::path::PathBuf;

/// Room for a checksum, a flag and a few variables, up to more than any board uses.
const SIZES: std::ops::RangeInclusive<u64> = 64..=16 << 20;

/// Where one copy of the environment lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) device: PathBuf,
    /// Counts back from the device's end if negative.
    pub(super) offset: i64,
    pub(super) size: usize,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.offset < 0 { "-" } else { "" };
        let (device, offset) = (self.device.display(), self.offset.unsigned_abs());
        write!(f, "{device} at offset {sign}{offset:#x} with size {:#x}", self.size)
    }
}

/// One location, or two for a redundant environment.
///
/// Numbers mean what they mean to `fw_printenv`. A line that it would skip as too short is an
/// error here: taking a redundant environment for a single one is not safe.
pub(super) fn parse(text: &str) -> Result<Vec<Location>, String> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let entries = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).take(2);
    let locations = entries
        .map(|(number, line)| location(line).map_err(|problem| format!("line {number}: {problem}")))
        .collect::<Result<Vec<_>, _>>()?;
    match locations.as_slice() {
        [] => Err("it names no device; add a line such as `/dev/mmcblk0 0x400000 0x4000`".into()),
        [one, two] if one.size != two.size => {
            Err(format!("the two copies differ in size ({:#x} and {:#x})", one.size, two.size))
        }
        _ => Ok(locations),
    }
}

fn location(line: &str) -> Result<Location, String> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [device, offset, size, ..] = fields[..] else {
        let yaml = if line.ends_with(':') { "; libubootenv's YAML form is not read" } else { "" };
        return Err(format!("expected a device, an offset and a size{yaml}"));
    };
    let offset = c_number(offset).ok_or(format!("the offset {offset:?} is not a number"))?;
    let size = u64::from_str_radix(hex_digits(size).unwrap_or(size), 16)
        .ok()
        .filter(|size| SIZES.contains(size))
        .ok_or(format!("the size {size:?} is not a hex number from 0x40 to 0x1000000"))?;
    Ok(Location { device: device.into(), offset, size: size as usize })
}

fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

/// Hex after `0x`, octal after `0`, else decimal.
fn c_number(text: &str) -> Option<i64> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (digits, radix) = match hex_digits(text) {
        Some(digits) => (digits, 16),
        None => (text, if text.starts_with('0') { 8 } else { 10 }),
    };
    Some(sign * i64::try_from(u64::from_str_radix(digits, radix).ok()?).ok()?)
}
