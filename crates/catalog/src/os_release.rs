//! The format of os-release(5): shell assignments, one to a line.
//!
//! The plugin reads an image's version with this when it is published, and the agent when the
//! image has booted. If the two disagreed, a good image would fail its trial boot.

/// Why os-release gives no value. The message is the rest of a sentence that starts with the
/// file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OsReleaseError {
    #[error("has no {0}: add it to the image, or set versionKey to the key with its version")]
    Missing(String),
    #[error("has a quote in {0} that is not closed")]
    UnclosedQuote(String),
    #[error("has an empty {0}: set it in the image")]
    Empty(String),
}

/// The value of `key`, with quotes and escapes read as a shell reads them.
pub fn os_release_value(text: &str, key: &str) -> Result<String, OsReleaseError> {
    let last_assignment = |same: fn(&str, &str) -> bool| {
        text.rsplit(['\n', '\r']).find_map(|line| {
            let line = line.trim_start();
            let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
            same(name.trim(), key).then_some(value.trim())
        })
    };
    let raw = last_assignment(str::eq)
        .or_else(|| last_assignment(str::eq_ignore_ascii_case))
        .ok_or_else(|| OsReleaseError::Missing(key.to_owned()))?;
    // A word processor turns straight quotes into curly ones.
    let words = shlex::split(&raw.replace(['“', '”'], "\""))
        .ok_or_else(|| OsReleaseError::UnclosedQuote(key.to_owned()))?;
    match words.join(" ").trim() {
        "" => Err(OsReleaseError::Empty(key.to_owned())),
        value => Ok(value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_escapes_mean_what_they_mean_to_a_shell() {
        for (line, value) in [
            ("V=1.10", "1.10"),
            (r"V=1.10\+rev2", "1.10+rev2"),
            (r#"V="1.10\+rev2""#, r"1.10\+rev2"),
            (r#"V="\$a \"b\" \\ \`c\`""#, r#"$a "b" \ `c`"#),
            (r"V='1.10\$'", r"1.10\$"),
            (r#"V="1.10 #2" # nightly"#, "1.10 #2"),
            ("V=1.10#2", "1.10#2"),
        ] {
            assert_eq!(os_release_value(line, "V").as_deref(), Ok(value), "{line}");
        }
    }

    #[test]
    fn a_file_as_people_write_it_reads_like_a_clean_one() {
        for text in [
            "ID=x\r\nV=\"1.10\"\r\n\r\n",
            "ID=x\rV='1.10'",
            "  export V = 1.10  # nightly",
            "V=1.9\n#V=2\nV=1.10\nOLD_V=3\nv=4",
            "v=“1.10”",
        ] {
            assert_eq!(os_release_value(text, "V").as_deref(), Ok("1.10"), "{text}");
        }
    }

    #[test]
    fn a_missing_value_is_never_guessed() {
        let error = |text| os_release_value(text, "V").unwrap_err();
        assert_eq!(error("VERSION_ID=12"), OsReleaseError::Missing("V".into()));
        assert_eq!(error("V=\"\" # unset"), OsReleaseError::Empty("V".into()));
        assert_eq!(error("V=\"1"), OsReleaseError::UnclosedQuote("V".into()));
    }
}
