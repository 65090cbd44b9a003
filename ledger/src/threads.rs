//! The two threads of a store on real files: `commit` for its commits, and `ledger` for the rest.

use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use std::time::Duration;

use crate::scheduling::set_time_slice;
use tokio::sync::oneshot;

use crate::disk::{Directory, RealDisk, Threads, Transport, Uring};
use crate::engine::{Committer, Engine};
use crate::shared::{Closer, Shared};
use crate::{Access, Bucket, Error, Options};

const OPEN_FILES_MAX: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// Longer than the default, so that commits and clients go ahead of this thread and its blocking pool.
const UPKEEP_TIME_SLICE: Duration = Duration::from_millis(10);

type Opened = oneshot::Sender<Result<Closer, Error>>;
type Outcome = oneshot::Sender<Result<(), Error>>;

fn thread_has_ended() -> Error {
    Error::io("go on", io::Error::other("the store's thread has ended"))
}

/// Tells those who wait that the engine has ended, also if it panicked.
pub(crate) struct Finisher {
    shared: Arc<Shared>,
    outcome: Result<(), Error>,
}

impl Finisher {
    pub fn new(shared: Arc<Shared>) -> Finisher {
        Finisher { shared, outcome: Err(thread_has_ended()) }
    }

    /// A failure is told at once. A close is told when this is dropped, by when the directory is free.
    pub fn note(&mut self, outcome: Result<(), Error>) {
        match outcome {
            Ok(()) => self.outcome = Ok(()),
            failed => self.shared.finish(failed),
        }
    }
}

impl Drop for Finisher {
    fn drop(&mut self) {
        self.shared.finish(self.outcome.clone());
    }
}

/// Its fields are dropped in order: the thread is told to end, and then waited for.
struct CommitThread {
    work: mpsc::Sender<(Committer, Outcome)>,
    _joined: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

impl CommitThread {
    /// Fails if the thread cannot have a runtime.
    fn start<T: Transport>(directory: Arc<Directory>) -> io::Result<CommitThread> {
        let ((started, has_started), (work, given)) = (mpsc::channel(), mpsc::channel::<(Committer, Outcome)>());
        let body = move || {
            let Ok(runtime) = T::runtime().map_err(|cause| started.send(cause)) else { return };
            drop(started);
            let Ok((committer, mut outcome)) = given.recv() else { return };
            T::block_on(&runtime, async {
                // It keeps only the newest segment open, so that unlinking any other frees its bytes.
                let disk = RealDisk::<T>::new(directory, NonZeroUsize::MIN);
                tokio::select! {
                    biased;
                    () = outcome.closed() => {}
                    ended = committer.run(disk) => drop(outcome.send(ended)),
                }
            });
        };
        let joined = Joined(Some(thread::Builder::new().name("commit".into()).spawn(body)?));
        has_started.recv().map_or(Ok(CommitThread { work, _joined: joined }), Err)
    }

    /// Dropping the future stops the commits.
    async fn run(&self, committer: Committer) -> Result<(), Error> {
        let (outcome, ended) = oneshot::channel();
        self.work.send((committer, outcome)).map_err(|_| thread_has_ended())?;
        ended.await.map_err(|_| thread_has_ended())?
    }
}

/// Returns once the store has recovered.
pub(crate) async fn start(path: &Path, options: Options, bucket: Option<Bucket>) -> Result<Closer, Error> {
    let (path, (opened, store)) = (path.to_owned(), oneshot::channel());
    let thread = thread::Builder::new().name("ledger".into());
    thread
        .spawn(move || drop(run(&path, options, bucket, opened)))
        .map_err(|cause| Error::io("start a thread", cause))?;
    store.await.map_err(|_| Error::Closed)?
}

/// Both runtimes are gone when it returns, so nothing touches the directory once the result is dropped.
fn run(path: &Path, options: Options, bucket: Option<Bucket>, opened: Opened) -> Option<Finisher> {
    let directory = match Directory::open(path, options.access != Access::Read || bucket.is_some()) {
        Ok(directory) => Arc::new(directory),
        Err(error) => return opened.send(Err(error)).ok().and(None),
    };
    match options.io_uring.then(|| Runtimes::<Uring>::start(&directory)) {
        Some(Ok(runtimes)) => return runtimes.serve(directory, options, bucket, opened),
        Some(Err(refusal)) => tracing::warn!("io_uring is refused here ({refusal}); using threads, as durably"),
        None => {}
    }
    match Runtimes::<Threads>::start(&directory) {
        Ok(runtimes) => runtimes.serve(directory, options, bucket, opened),
        Err(cause) => opened.send(Err(Error::io("start a runtime", cause))).ok().and(None),
    }
}

struct Runtimes<T: Transport> {
    own: T::Runtime,
    commits: CommitThread,
}

impl<T: Transport> Runtimes<T> {
    fn start(directory: &Arc<Directory>) -> io::Result<Runtimes<T>> {
        Ok(Runtimes { own: T::runtime()?, commits: CommitThread::start::<T>(directory.clone())? })
    }

    fn serve(
        self,
        directory: Arc<Directory>,
        options: Options,
        bucket: Option<Bucket>,
        opened: Opened,
    ) -> Option<Finisher> {
        set_time_slice(UPKEEP_TIME_SLICE);
        T::block_on(&self.own, async {
            let disk = Rc::new(RealDisk::<T>::new(directory, OPEN_FILES_MAX));
            let (engine, committer) = match Engine::recover(disk, options, bucket).await {
                Ok(recovered) => recovered,
                Err(error) => return opened.send(Err(error)).ok().and(None),
            };
            let mut finisher = Finisher::new(engine.shared.clone());
            drop(opened.send(Ok(Closer(engine.shared.clone()))));
            finisher.note(engine.run(self.commits.run(committer)).await);
            Some(finisher)
        })
    }
}
