//! Clients for S3 and its look-alikes, Google Cloud Storage and Azure Blob Storage.
//! Each is configured by its usual environment variables.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use crate::backend::Fault;

/// For reads and SSTables.
pub const BULK_DEADLINE: Duration = Duration::from_mins(2);
/// For the log and other small puts, where a writer is waiting and a resend is cheap.
pub const URGENT_DEADLINE: Duration = Duration::from_secs(10);

pub struct Bucket<'a> {
    pub scheme: &'a str,
    /// `BUCKET` or `BUCKET/PREFIX`.
    pub path: &'a str,
    /// Without this, missing credentials are an error. The library would quietly ask the
    /// machine's metadata service, and hang where there is none.
    pub instance_credentials: bool,
}

impl Bucket<'_> {
    /// A client with connections of its own.
    pub fn client(&self, deadline: Duration) -> Result<Arc<dyn ObjectStore>, Fault> {
        let (name, prefix) = self.path.split_once('/').unwrap_or((self.path, ""));
        if name.is_empty() {
            return Err("it names no bucket".into());
        }
        let deadline = format!("{}s", deadline.as_secs());
        let client: Arc<dyn ObjectStore> = match self.scheme {
            "s3" => Arc::new(self.s3(name, deadline)?),
            "gs" => Arc::new(self.google(name, deadline)?),
            _ => Arc::new(self.azure(name, deadline)?),
        };
        Ok(Arc::new(PrefixStore::new(client, object_store::path::Path::parse(prefix)?)))
    }

    fn s3(&self, name: &str, deadline: String) -> Result<impl ObjectStore + use<>, Fault> {
        let s3 = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(no_retries());
        let sources: [&[S3]; 4] = [
            &[S3::AccessKeyId],
            &[S3::WebIdentityTokenFile, S3::RoleArn],
            &[S3::ContainerCredentialsRelativeUri],
            &[S3::ContainerCredentialsFullUri, S3::ContainerAuthorizationTokenFile],
        ];
        let found =
            sources.iter().any(|keys| keys.iter().all(|key| s3.get_config_value(key).is_some()));
        self.require(found, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?;
        let plain = s3
            .get_config_value(&S3::S3Endpoint)
            .or(s3.get_config_value(&S3::Endpoint))
            .is_some_and(|url| url.starts_with("http://"));
        let allowed = s3.get_config_value(&S3::Client(ClientConfigKey::AllowHttp));
        if plain && allowed.is_none_or(|allowed| allowed == "false") {
            return Err("its endpoint is plain HTTP; set AWS_ALLOW_HTTP=true to allow that".into());
        }
        let is_express = name.ends_with("--x-s3");
        Ok(s3
            .with_s3_express(is_express)
            .with_config(S3::Client(ClientConfigKey::Timeout), deadline)
            .build()?)
    }

    fn google(&self, name: &str, deadline: String) -> Result<impl ObjectStore + use<>, Fault> {
        let google =
            GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(no_retries());
        let sources =
            [Google::ServiceAccount, Google::ServiceAccountKey, Google::ApplicationCredentials];
        let found = sources.iter().any(|key| google.get_config_value(key).is_some());
        self.require(found, "GOOGLE_APPLICATION_CREDENTIALS")?;
        Ok(google.with_config(Google::Client(ClientConfigKey::Timeout), deadline).build()?)
    }

    fn azure(&self, name: &str, deadline: String) -> Result<impl ObjectStore + use<>, Fault> {
        let azure =
            MicrosoftAzureBuilder::from_env().with_container_name(name).with_retry(no_retries());
        let sources: [&[Azure]; 5] = [
            &[Azure::AccessKey],
            &[Azure::SasKey],
            &[Azure::Token],
            &[Azure::ClientId, Azure::AuthorityId, Azure::ClientSecret],
            &[Azure::ClientId, Azure::AuthorityId, Azure::FederatedTokenFile],
        ];
        let found =
            sources.iter().any(|keys| keys.iter().all(|key| azure.get_config_value(key).is_some()));
        self.require(found, "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY")?;
        Ok(azure.with_config(Azure::Client(ClientConfigKey::Timeout), deadline).build()?)
    }

    fn require(&self, has_credentials: bool, variables: &str) -> Result<(), Fault> {
        if has_credentials || self.instance_credentials {
            return Ok(());
        }
        Err(format!(
            "it has no credentials; set {variables}, or pass \
             --instance-credentials to use this machine's own"
        )
        .into())
    }
}

/// The store above a client retries, knowing what a repeated conditional put means.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}
