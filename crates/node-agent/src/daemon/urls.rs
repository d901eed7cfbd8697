//! Image URLs that have a password or a query. The controller keeps these in a Secret, and puts
//! only a redacted copy into the OSUpgradeProgress.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_api::IMAGE_URLS_SECRET;
use osupgrade_catalog::Release;
use osupgrade_service::deadline;

use crate::{
    decide::{Failure, Reason, Target},
    host::ActionError,
};

#[derive(Clone)]
pub(super) struct ImageUrls(pub(super) Client);

impl ImageUrls {
    /// Runs `download` with the target's whole URLs.
    ///
    /// A signed URL expires, and the controller then stores a new one under the same key. So a
    /// refusal by the server is final only if the Secret still has the URL that was refused.
    pub(super) async fn with_release<T, F: Future<Output = Result<T, ActionError>>>(
        &self,
        target: &Target,
        download: impl FnOnce(Release) -> F,
    ) -> Result<T, ActionError> {
        let release = self.release(target).await?;
        match download(release.clone()).await {
            Err(ActionError::Permanent(failure))
                if failure.reason == Reason::DownloadFailed
                    && self.release(target).await? != release =>
            {
                Err(ActionError::Transient(failure))
            }
            result => result,
        }
    }

    async fn release(&self, target: &Target) -> Result<Release, ActionError> {
        let mut release = target.release.clone();
        for (checksum, key) in &target.url_keys {
            let whole = self.read(key).await?;
            let of_this_file = release.files_mut().filter(|(_, own)| own == checksum);
            of_this_file.for_each(|(url, _)| url.clone_from(&whole));
        }
        Ok(release)
    }

    /// Every error is worth a retry: the controller may be about to write the key.
    async fn read(&self, key: &str) -> Result<String, ActionError> {
        let unavailable = |why: &str| {
            let secret = format!("{}/{IMAGE_URLS_SECRET}", self.0.default_namespace());
            let message = format!("the image's URL is kept in the Secret {secret}, {why}");
            ActionError::Transient(Failure::new(Reason::UrlUnavailable, message))
        };
        let secrets = Api::<Secret>::default_namespaced(self.0.clone());
        let secret = (deadline(secrets.get_opt(IMAGE_URLS_SECRET)).await)
            .map_err(|error| unavailable(&format!("which cannot be read: {error}")))?
            .ok_or_else(|| unavailable("which does not exist; the Helm chart creates it"))?;
        let value = secret.data.unwrap_or_default().remove(key).ok_or_else(|| {
            unavailable(&format!("which has no key {key} yet; the controller writes it"))
        })?;
        Ok(String::from_utf8_lossy(&value.0).trim().to_owned())
    }
}
