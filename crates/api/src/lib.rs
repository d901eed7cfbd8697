//! The OSUpgrade and OSUpgradeProgress custom resources.
