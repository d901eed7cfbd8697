//! GRUB, as RAUC's script drives it. This shares no code with the product, and so checks it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

const SIGNATURE: &str = "# GRUB Environment Block\n";
const BLOCK_SIZE: usize = 1024;

pub type Variables = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    A,
    B,
}

impl Slot {
    pub fn name(self) -> &'static str {
        match self {
            Self::A => "a",
            Self::B => "b",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::A => Self::B,
            Self::B => Self::A,
        }
    }
}

pub(super) fn factory_variables() -> Variables {
    [("ORDER", "A B"), ("A_OK", "1"), ("A_TRY", "0"), ("B_OK", "0"), ("B_TRY", "0")]
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

/// The variables, or `None` for a file that GRUB would not take for an environment block.
pub(super) fn load(path: &Path) -> Option<Variables> {
    let block = fs::read_to_string(path).ok()?;
    let mut characters = block.strip_prefix(SIGNATURE)?.chars();
    let (mut variables, mut line) = (Variables::new(), String::new());
    while let Some(character) = characters.next() {
        match character {
            '\\' => line.extend(characters.next()),
            '\n' => {
                if let Some((name, value)) = line.split_once('=').filter(|_| !line.starts_with('#'))
                {
                    variables.insert(name.to_owned(), value.to_owned());
                }
                line.clear();
            }
            other => line.push(other),
        }
    }
    Some(variables)
}

/// Overwrites the block in place, as GRUB does.
pub(super) fn save(path: &Path, variables: &Variables) {
    let mut block = SIGNATURE.to_owned();
    for (name, value) in variables {
        block += &format!("{name}={}\n", value.replace('\\', "\\\\").replace('\n', "\\\n"));
    }
    assert!(block.len() <= BLOCK_SIZE, "the variables overflow the block: {block}");
    block += &"#".repeat(BLOCK_SIZE - block.len());
    let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(path);
    file.and_then(|file| file.write_all_at(block.as_bytes(), 0)).expect("grubenv is writable");
}

/// Picks the first slot in `ORDER` that is OK and untried, and spends its try.
///
/// If all have been tried, the tries of the OK slots are given back, as by RAUC's rescue entry.
pub(super) fn choose(variables: &mut Variables) -> Option<Slot> {
    let is = |name: String, value: &str| variables.get(&name).is_some_and(|found| found == value);
    let usable: Vec<Slot> = (variables.get("ORDER")?.split_whitespace())
        .filter_map(|name| [Slot::A, Slot::B].into_iter().find(|slot| format!("{slot:?}") == name))
        .filter(|slot| is(format!("{slot:?}_OK"), "1"))
        .collect();
    let untried = usable.iter().find(|slot| is(format!("{slot:?}_TRY"), "0"));
    if untried.is_none() {
        variables.extend(usable.iter().map(|slot| (format!("{slot:?}_TRY"), "0".to_owned())));
    }
    let slot = *untried.or(usable.first())?;
    variables.insert(format!("{slot:?}_TRY"), "1".to_owned());
    Some(slot)
}
