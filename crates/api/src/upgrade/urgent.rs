use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A version that cannot wait for a maintenance window or for the end of a freeze.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Urgent {
    /// The version. Once another one is the target, windows and freezes hold again.
    #[schemars(length(min = 1, max = 128))]
    pub version: String,
    /// Why it cannot wait, such as the name of a vulnerability. It is kept in status.version.history.
    #[schemars(length(max = Urgent::MAX_REASON_CHARS))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.trim() != ''",
        "message": "say why this version is urgent",
    }]))]
    pub reason: String,
}

impl Urgent {
    /// The longest `reason` that the API server accepts.
    pub const MAX_REASON_CHARS: usize = 256;
}
