//! S3, GCS and Azure, through the `object_store` crate, on threads of their own.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, PutMode, RetryConfig};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::address::{Address, Provider};
use super::failures::{explain, is_past_the_end, says_no_bucket};
use super::objects::{Failure, IfPresent, Objects, Reply};
use crate::Error;

const THREADS_MAX: usize = 4;

pub(crate) struct RealObjects {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// Present until it is dropped.
    runtime: Option<Runtime>,
}

impl Drop for RealObjects {
    fn drop(&mut self) {
        // Plainly dropping a runtime blocks, and panics within another.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn build(address: &Address) -> object_store::Result<Arc<dyn ObjectStore>> {
    // The store asks again by itself, since it has to know when an outcome was unknown.
    let (once, bucket) = (RetryConfig { max_retries: 0, ..RetryConfig::default() }, address.bucket.as_str());
    Ok(match address.provider {
        Provider::S3 => {
            let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(once);
            // Hashing every byte for the signature would cost more CPU than all else. Entries have checksums.
            let signs = std::env::var_os("AWS_UNSIGNED_PAYLOAD").is_some();
            Arc::new(if signs { builder } else { builder.with_unsigned_payload(true) }.build()?)
        }
        Provider::Gcs => {
            Arc::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(once).build()?)
        }
        Provider::Azure => {
            Arc::new(MicrosoftAzureBuilder::from_env().with_container_name(bucket).with_retry(once).build()?)
        }
    })
}

fn stopped() -> Failure {
    Failure { reason: "the request was broken off".into(), is_refusal: false }
}

impl RealObjects {
    /// Sends no request.
    pub fn new(address: &Address) -> Result<RealObjects, Error> {
        address.provider.check_environment().map_err(Error::Bucket)?;
        // It fails only if the program has chosen a provider already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let store = build(address).map_err(|error| Error::Bucket(explain(&error).reason))?;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("bucket")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|cause| Error::io("start a thread", cause))?;
        Ok(RealObjects { store, prefix: address.prefix.clone(), runtime: Some(runtime) })
    }

    fn runtime(&self) -> &Runtime {
        self.runtime.as_ref().expect("it has not been dropped")
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    /// Dropping the reply breaks the request off.
    fn send<T: Send + 'static>(
        &self,
        request: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Reply<T> {
        let mut task = JoinSet::new();
        task.spawn_on(request, self.runtime().handle());
        Box::pin(async move {
            let outcome = task.join_next().await.and_then(Result::ok).ok_or_else(stopped)?;
            outcome.map_err(|error| explain(&error))
        })
    }
}

impl Objects for RealObjects {
    fn put(&self, name: String, parts: Vec<Bytes>, if_present: IfPresent) -> Reply<bool> {
        let (store, path) = (self.store.clone(), self.path(&name));
        let mode = if if_present == IfPresent::Refuse { PutMode::Create } else { PutMode::Overwrite };
        self.send(async move {
            match store.put_opts(&path, parts.into_iter().collect(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) if if_present == IfPresent::Refuse => Ok(false),
                written => written.map(|_| true),
            }
        })
    }

    fn get(&self, name: String, range: Option<Range<u64>>) -> Reply<Option<Bytes>> {
        let (store, path) = (self.store.clone(), self.path(&name));
        self.send(async move {
            match store.get_opts(&path, GetOptions::new().with_range(range)).await {
                Ok(found) => found.bytes().await.map(Some),
                Err(error @ object_store::Error::NotFound { .. }) if !says_no_bucket(&error) => Ok(None),
                Err(error) if is_past_the_end(&error) => Ok(Some(Bytes::new())),
                Err(error) => Err(error),
            }
        })
    }

    fn get_blocking(&self, name: String) -> Result<Option<Bytes>, Failure> {
        let (reply, answer) = std::sync::mpsc::channel();
        self.spawn(self.get(name, None).map(move |outcome| drop(reply.send(outcome))).boxed());
        answer.recv().map_err(|_| stopped())?
    }

    fn list(&self, folder: String, after: Option<String>) -> Reply<Vec<(String, u64)>> {
        let (folder, prefix) = (self.path(&folder), self.prefix.clone());
        let listing = match after {
            Some(after) => self.store.list_with_offset(Some(&folder), &self.path(&after)),
            None => self.store.list(Some(&folder)),
        };
        let name = move |path: &Path| path.prefix_match(&prefix).into_iter().flatten().collect::<Path>().to_string();
        self.send(listing.map_ok(move |object| (name(&object.location), object.size)).try_collect())
    }

    fn delete(&self, names: Vec<String>) -> Reply<()> {
        let paths: Vec<_> = names.iter().map(|name| Ok(self.path(name))).collect();
        let outcomes = self.store.delete_stream(stream::iter(paths).boxed()).map(|outcome| match outcome {
            Err(error @ object_store::Error::NotFound { .. }) if !says_no_bucket(&error) => Ok(()),
            outcome => outcome.map(drop),
        });
        self.send(outcomes.try_collect())
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime().spawn(task);
    }
}
