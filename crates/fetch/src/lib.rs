//! Bytes from a URL: HTTP, OCI registries and local files, with resume, credentials and mirrors.
//!
//! No error of this crate holds a password, a token or a URL's query. Internal to osupgrade.

mod client;
mod credentials;
mod document;
mod download;
mod error;
mod host;
mod local;
mod mirror;
mod oci;
pub mod peers;
mod proxy;
mod range;
mod route;
mod settings;
mod throttle;
mod tls;
mod trust;

pub use client::Client;
pub use credentials::Credentials;
pub use document::{Document, DocumentRequest};
pub use download::{Download, Remote};
pub use error::{Cause, Error, SettingsError};
pub use mirror::Mirror;
pub use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
pub use settings::Settings;
