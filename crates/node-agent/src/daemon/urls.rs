//! Image URLs that have a password or a query. The controller keeps these in a Secret, and puts
//! only a redacted copy into the OSUpgradeProgress.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use osupgrade_api::IMAGE_URLS_SECRET;
use osupgrade_image::Source;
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
    pub(super) async fn with_source<T, F: Future<Output = Result<T, ActionError>>>(
        &self,
        target: &Target,
        download: impl FnOnce(Source) -> F,
    ) -> Result<T, ActionError> {
        let source = self.source(target).await?;
        match download(source.clone()).await {
            Err(ActionError::Permanent(failure))
                if failure.reason == Reason::DownloadFailed
                    && self.source(target).await? != source =>
            {
                Err(ActionError::Transient(failure))
            }
            result => result,
        }
    }

    async fn source(&self, target: &Target) -> Result<Source, ActionError> {
        let Target { url, url_key, checksum, size, signature, index, index_url_key, .. } =
            target.clone();
        let mut source = Source { url, checksum, size, signature, index: index.map(|link| *link) };
        if let Some(key) = url_key {
            source.url = self.read(&key).await?;
        }
        if let Some((key, index)) = index_url_key.zip(source.index.as_mut()) {
            index.url = self.read(&key).await?;
        }
        Ok(source)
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
