//! The commands that run on a host, with no cluster.

mod confirm;
mod doctor;
mod guard;
mod rollback;
mod status;
mod suggest;
mod try_staged;
mod wanted;
mod write;

pub use confirm::confirm;
pub use doctor::doctor;
pub use guard::guard;
pub use rollback::rollback;
pub use status::status;
pub use try_staged::try_staged;
pub use wanted::Wanted;
pub use write::write;
