//! Real bootloaders, real reboots and power cuts: whatever happens, the node boots a whole system.

#![expect(clippy::unwrap_used, reason = "all of this is test code")]

mod arm64;
mod every_write;
mod foreign_data;
mod hosts;
mod idle_version;
mod interop;
mod mkosi;
mod parts;
mod power_cuts;
mod reboots;
mod whole_product;

use serde_json::Value;

/// Runs each of these functions of a `Firmware` as a test, under real GRUB and real U-Boot.
macro_rules! with_each_bootloader {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            $(#[$attribute])*
            async fn grub() {
                super::$test(super::Firmware::GrubOnBios).await;
            }

            #[tokio::test]
            $(#[$attribute])*
            async fn u_boot() {
                super::$test(super::Firmware::Uboot).await;
            }
        }
    )*};
}
use with_each_bootloader;

/// Asserts how an OSUpgradeProgress ended, and that its message has each of `parts`.
#[track_caller]
fn assert_ended(status: &Value, phase: &str, reason: &str, parts: &[&str]) {
    let message = status["message"].as_str().unwrap_or_default();
    let explained = parts.iter().all(|part| message.contains(part));
    assert!(status["phase"] == phase && status["reason"] == reason && explained, "{status:#}");
}
