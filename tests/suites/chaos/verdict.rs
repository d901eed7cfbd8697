/// `Err` says which rule was broken, and how.
pub(crate) type Verdict = Result<(), String>;

pub(crate) fn require(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}
