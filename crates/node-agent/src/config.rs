//! The agent's configuration: one file, with the host's own on top.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use osupgrade_boot::{Argv, BootloaderConfig, Hazard, Host, SlotsConfig};
use osupgrade_catalog::decode_text;
use osupgrade_image::DownloadSettings;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

use crate::failure::{Failure, Reason};

/// Both the default of `--config` and, under `hostRoot`, the host's own file.
pub const DEFAULT_CONFIG: &str = "/etc/osupgrade/agent.yaml";

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub(crate) host_root: PathBuf,
    pub(crate) slots: Option<SlotsConfig>,
    pub(crate) bootloader: Option<BootloaderConfig>,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) version_key: String,
    pub(crate) reboot_command: Option<Argv>,
    pub(crate) trial_reboot_command: Option<Argv>,
    pub(crate) health_command: Option<Argv>,
    pub(crate) confirm_timeout: Duration,
    pub(crate) trusted_keys: Vec<String>,
    pub(crate) accept_hazards: Vec<Hazard>,
    pub(crate) download: DownloadSettings,
}

/// An unknown key is an error: a mistyped `trustedKeys` must not turn signatures off.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Keys {
    host_root: Option<PathBuf>,
    slots: Option<SlotsConfig>,
    bootloader: Option<BootloaderConfig>,
    state_dir: Option<PathBuf>,
    version_key: Option<String>,
    #[serde(deserialize_with = "reboot_command")]
    reboot_command: Option<Argv>,
    #[serde(deserialize_with = "trial_reboot_command")]
    trial_reboot_command: Option<Argv>,
    #[serde(deserialize_with = "health_command")]
    health_command: Option<Argv>,
    confirm_timeout: Option<Timeout>,
    trusted_keys: Option<Vec<String>>,
    accept_hazards: Option<Vec<Hazard>>,
    download: Option<DownloadKeys>,
}

fn reboot_command<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Argv>, D::Error> {
    Argv::deserialize_key("rebootCommand", value)
}

fn trial_reboot_command<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Argv>, D::Error> {
    Argv::deserialize_key("trialRebootCommand", value)
}

fn health_command<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Argv>, D::Error> {
    Argv::deserialize_key("healthCommand", value)
}

/// The keys under `download` that have a value, as written. Once they are parsed as settings, a key
/// that is absent cannot be told from one that has its default, so they are merged before that.
#[derive(Default, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
struct DownloadKeys(Map<String, Value>);

impl TryFrom<Map<String, Value>> for DownloadKeys {
    type Error = String;

    fn try_from(mut keys: Map<String, Value>) -> Result<Self, String> {
        keys.retain(|_, value| !value.is_null() && *value != "");
        for (key, value) in &keys {
            DownloadSettings::deserialize(json!({key: value}))
                .map_err(|error| format!("download.{key}: {error}"))?;
        }
        Ok(Self(keys))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Timeout(Duration);

impl TryFrom<String> for Timeout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 3600);
        let parsed = text.trim().to_ascii_lowercase().parse().map(osupgrade_api::Duration::get);
        parsed.ok().filter(|timeout| allowed.contains(timeout)).map(Self).ok_or_else(|| {
            format!("confirmTimeout is {text:?}, not a duration from 1s to 720h, such as 10m")
        })
    }
}

impl Config {
    /// It fails if the first file cannot be read, since only that says where the host is. An error
    /// in the host's own file is returned beside what the first file has.
    pub(crate) fn load(path: &Path) -> Result<(Self, Option<Failure>), Failure> {
        let given = read(path, path == Path::new(DEFAULT_CONFIG))?;
        let host = Host::new(given.host_root.as_deref().unwrap_or(Path::new("/")));
        let own = host.resolve(DEFAULT_CONFIG).map_err(|e| invalid(DEFAULT_CONFIG.as_ref(), e));
        let (own, failure) = match own.and_then(|path| read(&path, true)) {
            Ok(own) => (own, None),
            Err(failure) => (Keys::default(), Some(failure)),
        };
        let config = Self::merge(given, own).map_err(|error| invalid(path, error))?;
        Ok((config, failure))
    }

    /// A key that the host's file leaves blank counts as absent. That is what a template gives for
    /// a variable that was not set, and it must not undo what the chart asks for.
    fn merge(given: Keys, own: Keys) -> serde_json::Result<Self> {
        let default = Self::default();
        let timeout = own.confirm_timeout.or(given.confirm_timeout);
        let version_key = own.version_key.filter(|key| !key.is_empty()).or(given.version_key);
        let trusted_keys = own.trusted_keys.filter(|keys| !keys.is_empty()).or(given.trusted_keys);
        let download = [given.download, own.download].into_iter().flatten().flat_map(|keys| keys.0);
        Ok(Self {
            // The host's file is written for programs on the host, whose root is `/`.
            host_root: given.host_root.unwrap_or(default.host_root),
            slots: own.slots.or(given.slots),
            bootloader: own.bootloader.or(given.bootloader),
            state_dir: [own.state_dir, given.state_dir]
                .into_iter()
                .flatten()
                .find(|dir| dir != Path::new("")),
            version_key: version_key.unwrap_or(default.version_key),
            reboot_command: own.reboot_command.or(given.reboot_command),
            trial_reboot_command: own.trial_reboot_command.or(given.trial_reboot_command),
            health_command: own.health_command.or(given.health_command),
            confirm_timeout: timeout.map_or(default.confirm_timeout, |timeout| timeout.0),
            trusted_keys: trusted_keys.unwrap_or_default(),
            accept_hazards: own.accept_hazards.or(given.accept_hazards).unwrap_or_default(),
            download: serde_json::from_value(download.collect())?,
        })
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            host_root: "/".into(),
            slots: None,
            bootloader: None,
            state_dir: None,
            version_key: "IMAGE_VERSION".into(),
            reboot_command: None,
            trial_reboot_command: None,
            health_command: None,
            confirm_timeout: Duration::from_secs(600),
            trusted_keys: Vec::new(),
            accept_hazards: Vec::new(),
            download: DownloadSettings::default(),
        }
    }
}

fn read(path: &Path, may_be_missing: bool) -> Result<Keys, Failure> {
    let file = match File::open(path) {
        Err(error) if may_be_missing && error.kind() == ErrorKind::NotFound => {
            return Ok(Keys::default());
        }
        opened => opened.map_err(|error| invalid(path, error))?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| invalid(path, error))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(invalid(path, "it is larger than 1 MiB"));
    }
    // Text pasted from a web page has no-break spaces, which YAML takes for letters.
    let text = decode_text(&bytes).replace('\u{a0}', " ");
    // The message goes into a status, where the lines around an error could give a secret away.
    let options = serde_saphyr::options! { with_snippet: false };
    let keys: Result<Option<Keys>, _> = serde_saphyr::from_str_with_options(&text, options);
    keys.map(Option::unwrap_or_default).map_err(|error| invalid(path, error))
}

fn invalid(path: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::ConfigInvalid, format!("{}: {why}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const CHART: &str = "\
slots: {a: {root: /dev/a}, b: {root: /dev/b}}
bootloader:
  grub: {env: /boot/grubenv}
healthCommand: [sleep, 1]
confirmTimeout: 5m
trustedKeys: [of the chart]
download: {maxBytesPerSecond: 1000, localDirectories: [/srv]}
";

    fn load(own: impl AsRef<[u8]>) -> (Config, Option<Failure>) {
        let root = tempfile::tempdir().unwrap();
        let chart = root.path().join("chart.yaml");
        fs::write(&chart, format!("hostRoot: {}\n{CHART}", root.path().display())).unwrap();
        fs::create_dir_all(root.path().join("etc/osupgrade")).unwrap();
        fs::write(root.path().join("etc/osupgrade/agent.yaml"), own).unwrap();
        let (config, failure) = Config::load(&chart).unwrap();
        assert_eq!(config.host_root, root.path());
        (Config { host_root: PathBuf::new(), ..config }, failure)
    }

    #[test]
    fn the_hosts_file_replaces_whole_keys_but_not_the_root() {
        let (config, failure) = load("hostRoot: /\nbootloader: {uboot: {}}\ntrustedKeys: [own]\n");
        assert_eq!(failure, None);
        assert!(matches!(config.bootloader, Some(BootloaderConfig::Uboot(_))));
        assert_eq!(config.trusted_keys, ["own"]);
        assert_eq!(config.confirm_timeout, Duration::from_secs(300));
        assert_eq!(config.slots.unwrap().b.parts["root"].to_string(), "/dev/b");
    }

    #[test]
    fn download_is_merged_by_key() {
        let download = load("download: {caFile: /ca, localDirectories: [/media]}").0.download;
        assert_eq!(download.max_bytes_per_second, 1000.try_into().ok());
        assert_eq!(download.ca_file, Some("/ca".into()));
        assert_eq!(download.local_directories, [Path::new("/media")]);
        assert_eq!(load("download: {maxBytesPerSecond: 0}").0.download.max_bytes_per_second, None);
    }

    #[test]
    fn a_blank_key_leaves_the_charts_value() {
        for own in [
            "trustedKeys:",
            "trustedKeys: []",
            "trustedKeys: null",
            "healthCommand:",
            "confirmTimeout:",
            "versionKey: ''",
            "slots:\nbootloader:",
            "download:",
            "download: {}",
            "download:\n  maxBytesPerSecond:\n  caFile: ''\n  localDirectories:",
        ] {
            assert_eq!(load(own), (load("{}").0, None), "{own:?}");
        }
    }

    #[test]
    fn an_empty_file_changes_nothing() {
        for own in ["", "\n", "# nothing yet\n", "---\n"] {
            assert_eq!(load(own), (load("{}").0, None), "{own:?}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_or_pasted_reads_like_a_clean_one() {
        let clean = load("versionKey: BUILD_ID\nconfirmTimeout: 90s\n");
        let saved = "\u{feff}versionKey: 'BUILD_ID' \r\n\r\nconfirmTimeout: \"90S\"\r\n";
        assert_eq!(clean.0.version_key, "BUILD_ID");
        assert_eq!(load(saved), clean);
        assert_eq!(load(saved.replace(' ', "\u{a0}")), clean);
        assert_eq!(load(Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes))), clean);
    }

    #[test]
    fn a_mistake_is_named_with_its_file_and_line() {
        for (own, named) in [
            ("versionKey: X\ntrustedkeys: []\n", "trustedkeys"),
            ("versionKey: X\nconfirmTimeout: 600\n", "such as 10m"),
            ("versionKey: X\nconfirmTimeout: 0s\n", "from 1s"),
            ("versionKey: X\nacceptHazards: [all]\n", "none of ForeignData, HangsOnPanic"),
            ("versionKey: X\ndownload: {idleTimeout: soon}\n", "download.idleTimeout: expected"),
            ("versionKey: X\ndownload: {cafile: /ca}\n", "unknown field `cafile`"),
            (
                "versionKey: X\nhealthCommand: systemctl is-active x\n",
                "healthCommand is text, but must be a list",
            ),
            ("versionKey: X\ntrialRebootCommand: reboot\n", "trialRebootCommand is text"),
            ("versionKey: X\nrebootCommand: true\n", "a list for rebootCommand"),
            ("versionKey: X\nslots: {a: {root: /a, bootName: a b}}\n", "bootName is \"a b\""),
            (
                "versionKey: X\nslots: {a: {usr: {disk: /dev/sda}}}\n",
                "{disk: PATH, partition: NUMBER}",
            ),
            ("versionKey: X\nslots: {a: {boot: {file: /boot/a}}}\n", "needs a partition"),
            ("versionKey: X\nbootloader: {}\n", "exactly one"),
            ("versionKey: X\nrebootCommand: []\n", "starts with a program"),
        ] {
            let message = load(own).1.unwrap().message;
            assert!(message.contains("etc/osupgrade/agent.yaml: "), "{message}");
            assert!(message.contains(named) && message.contains("line 2"), "{message}");
        }
    }
}
