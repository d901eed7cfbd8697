//! How agents ask each other for an image's index and blocks, over plain HTTP.
//!
//! This is only the transport. The server's caller decides what may be sent, and the client's caller
//! checks what arrives.

mod client;
mod request;
mod server;
mod settings;
mod token;

pub use self::client::Client;
pub use self::request::{MAX_BLOCKS, Request};
pub use self::server::Server;
pub use self::settings::Settings;
