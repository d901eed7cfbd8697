//! Which tests are quick and which slow, how they are grouped into steps, and which step goes first.

use anyhow::{Result, ensure};

use super::binaries::TestBinary;

/// A test with this in its path is marked `#[ignore]` only because it needs root.
const NEEDS_ROOT: &str = "needs_root";
/// A test with this in its path needs root, and is slow too.
const NEEDS_ROOT_AND_TIME: &str = "needs_root_and_time";

/// Slow tests that are a step by themselves: the step's name, and a part of the test's path.
/// The other slow tests of a binary make the step `BINARY-slow`.
const OWN_STEPS: [(&str, &str); 7] = [
    ("power-cuts-grub", "a_whole_system_boots_after_each_under_grub"),
    ("power-cuts-u-boot", "a_whole_system_boots_after_each_under_u_boot"),
    ("debian", "whole_product::"),
    ("cargo-install", "cargo_install_from_git"),
    ("power-cuts-systemd-boot", "a_whole_system_boots_after_each_under_systemd_boot"),
    ("mkosi", "mkosi::"),
    ("arm64", "arm64::"),
];

/// The order of the steps that take minutes: the longest first, so that no core idles at the end.
const LONG_STEPS: [&str; 19] = [
    "rollout",
    "agent",
    "boot",
    "install",
    "chaos",
    "images",
    "model",
    "cli",
    "demo",
    "debian",
    "arm64",
    "power-cuts-systemd-boot",
    "boot-slow",
    "mkosi",
    "power-cuts-u-boot",
    "power-cuts-grub",
    "cargo-install",
    "model-slow",
    "install-slow",
];

/// This step has the machine to itself. It fills every core, and would starve a VM beside it.
pub(super) const RUNS_ALONE: &str = "chaos-slow";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tier {
    Quick,
    Slow,
}

/// Tests of one binary that run in one process, and so share its control planes.
pub(super) struct Batch<'a> {
    pub(super) name: String,
    pub(super) tier: Tier,
    pub(super) binary: &'a TestBinary,
    pub(super) tests: Vec<String>,
}

impl Batch<'_> {
    /// Each thread starts a control plane, which pays off only if it has many tests to run.
    /// A slow test keeps a core busy by itself.
    pub(super) fn threads(&self) -> usize {
        match self.tier {
            Tier::Quick => (self.tests.len() / 20 + 1).min(4),
            Tier::Slow => 1,
        }
    }

    /// Takes out the tests that need root, and returns them.
    pub(super) fn remove_root_tests(&mut self) -> Vec<String> {
        self.tests.extract_if(.., |test| test.contains(NEEDS_ROOT)).collect()
    }
}

/// Puts every test into exactly one batch. The batches are in the order in which to start them.
pub(super) fn divide(binaries: &[TestBinary]) -> Result<Vec<Batch<'_>>> {
    let mut batches: Vec<Batch> = Vec::new();
    for binary in binaries {
        let first = batches.len();
        for test in &binary.tests {
            let (name, tier) = step_of(binary, test);
            match batches[first..].iter_mut().find(|batch| batch.name == name) {
                Some(batch) => batch.tests.push(test.clone()),
                None => batches.push(Batch { name, tier, binary, tests: vec![test.clone()] }),
            }
        }
    }
    for (name, path) in OWN_STEPS {
        let exists = batches.iter().any(|batch| batch.name == name);
        ensure!(exists, "the step {name} is empty: no slow test has {path} in its path");
    }
    // A short quick step goes first, to report a broken unit test early. A short slow one goes last.
    batches.sort_by_key(|batch| {
        let rank = LONG_STEPS.iter().position(|name| *name == batch.name);
        rank.or((batch.tier == Tier::Slow).then_some(usize::MAX))
    });
    Ok(batches)
}

fn step_of(binary: &TestBinary, test: &String) -> (String, Tier) {
    let only_needs_root = test.contains(NEEDS_ROOT) && !test.contains(NEEDS_ROOT_AND_TIME);
    if only_needs_root || !binary.ignored.contains(test) {
        return (binary.name.clone(), Tier::Quick);
    }
    match OWN_STEPS.iter().find(|(_, path)| test.contains(path)) {
        Some((name, _)) => ((*name).to_owned(), Tier::Slow),
        None => (format!("{}-slow", binary.name), Tier::Slow),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(name: &str, ordinary: &[&str], ignored: &[&str]) -> TestBinary {
        let owned = |tests: &[&str]| Vec::from_iter(tests.iter().map(|&test| test.to_owned()));
        let tests = [owned(ordinary), owned(ignored)].concat();
        TestBinary { name: name.into(), tests, ignored: owned(ignored), ..TestBinary::default() }
    }

    #[test]
    fn every_test_is_in_one_step_and_only_ignored_ones_are_slow() {
        let debian = "whole_product::needs_root_and_time_to_boot";
        let slow = [
            OWN_STEPS[0].1,
            OWN_STEPS[1].1,
            OWN_STEPS[3].1,
            OWN_STEPS[4].1,
            OWN_STEPS[5].1,
            OWN_STEPS[6].1,
            debian,
            "efi",
            "needs_root_loop_device",
        ];
        let binaries = [binary("boot", &["boots"], &slow), binary("new", &["unit"], &["long"])];

        let batches = divide(&binaries).unwrap();

        let found = batches.iter().map(|b| (b.name.as_str(), b.tier, b.tests.join(" ")));
        let expected = [
            ("new", Tier::Quick, "unit"),
            ("boot", Tier::Quick, "boots needs_root_loop_device"),
            ("debian", Tier::Slow, debian),
            ("arm64", Tier::Slow, OWN_STEPS[6].1),
            ("power-cuts-systemd-boot", Tier::Slow, OWN_STEPS[4].1),
            ("boot-slow", Tier::Slow, "efi"),
            ("mkosi", Tier::Slow, OWN_STEPS[5].1),
            ("power-cuts-u-boot", Tier::Slow, OWN_STEPS[1].1),
            ("power-cuts-grub", Tier::Slow, OWN_STEPS[0].1),
            ("cargo-install", Tier::Slow, OWN_STEPS[3].1),
            ("new-slow", Tier::Slow, "long"),
        ];
        assert_eq!(Vec::from_iter(found), expected.map(|(a, b, tests)| (a, b, tests.to_owned())));
    }

    #[test]
    fn a_step_whose_test_was_renamed_is_an_error() {
        let error = divide(&[binary("boot", &["boots"], &["renamed"])]).err().unwrap();
        assert!(error.to_string().contains("power-cuts-grub is empty"), "{error}");
    }
}
