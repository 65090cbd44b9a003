//! Runs readers' I/O: a step's worth at a time, or one read if that is longer.

use std::cell::Cell;

use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, mpsc};

use super::files::Files;
use crate::disk::Buffer;
use crate::shared::ReadJob;

const READS_IN_FLIGHT_MAX: usize = 32;
/// A shorter read keeps a device as busy as one of this length.
pub(super) const READ_COST_MIN: usize = 32 << 10;

pub(super) async fn serve_reads(files: &Files, mut jobs: mpsc::Receiver<ReadJob>) {
    let (in_flight, finished) = (&Cell::new(0), &Notify::new());
    let admit = async |job: ReadJob| {
        let cost = job.length.max(READ_COST_MIN);
        while in_flight.get() > 0 && in_flight.get() + cost > files.pace.read_bytes() {
            finished.notified().await;
        }
        if in_flight.get() == 0 {
            files.pace.give_way().await;
        }
        in_flight.set(in_flight.get() + cost);
        (job, cost)
    };
    let read = async |(job, cost): (ReadJob, usize)| {
        drop(job.reply.send(files.disk.read(&job.file.to_string(), job.offset, Buffer::new(job.length)).await));
        in_flight.set(in_flight.get() - cost);
        finished.notify_one();
    };
    let jobs = stream::poll_fn(|context| jobs.poll_recv(context));
    jobs.then(admit).for_each_concurrent(READS_IN_FLIGHT_MAX, read).await;
}
