//! Kubernetes' objects as the API server sends them, cut down to the planner's values. Fields that
//! the planner does not need are never decoded, which is what keeps a large cluster small in memory.

pub mod locks;
pub mod node;
mod pod;
mod upgrade;

pub use node::NodeObject;
pub(crate) use pod::PodObject;
pub use upgrade::UpgradeObject;
