//! Tab completion, for the program by itself and as a subcommand of kubectl.

use anstream::{print, println};
use clap::CommandFactory;

use crate::Cli;

pub(crate) fn print_script(shell: clap_complete::Shell) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kubectl-osupgrade", &mut script);
    print!("{}", String::from_utf8_lossy(&script));
}

/// kubectl completes a plugin by running `kubectl_complete-osupgrade`, a link to this program,
/// with the words typed so far. Returns whether this is such a run.
pub(crate) fn answer_kubectl() -> bool {
    let mut words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    if !words.next().is_some_and(|program| program.ends_with("kubectl_complete-osupgrade")) {
        return false;
    }
    for candidate in candidates(&words.collect::<Vec<_>>()) {
        println!("{candidate}");
    }
    // The directive that lets the shell offer files when nothing else fits.
    println!(":0");
    true
}

fn candidates(words: &[String]) -> Vec<String> {
    let (partial, typed) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let mut root = Cli::command();
    root.build();
    let command = typed.iter().fold(&root, |at, word| at.find_subcommand(word).unwrap_or(at));
    let mut names: Vec<String> = if partial.starts_with('-') {
        command.get_arguments().flat_map(|arg| arg.get_long()).map(|f| format!("--{f}")).collect()
    } else {
        command.get_subcommands().map(|sub| sub.get_name().to_owned()).collect()
    };
    names.retain(|name| name.starts_with(partial));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectl_is_offered_subcommands_and_their_flags() {
        let after = |line: &str| candidates(&Vec::from_iter(line.split(' ').map(String::from)));
        assert_eq!(after("re"), ["resume", "retry"]);
        assert_eq!(after("catalog c"), ["check"]);
        assert_eq!(after("status fleet --w"), ["--watch"]);
    }
}
