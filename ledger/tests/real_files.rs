//! The two real disks, on real files.

use bytes::Bytes;
use ebbline_ledger::{Access, Batch, Error, Log, Options, Owner, Rollover, Store, Tags};

fn options(io_uring: bool, access: Access) -> Options {
    let mut options = Options::default();
    (options.io_uring, options.access, options.segment_bytes) = (io_uring, access, 1 << 20);
    options
}

#[tokio::test]
async fn entries_written_by_one_disk_are_read_by_the_other() {
    for io_uring in [true, false] {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), options(io_uring, Access::Write)).await.unwrap();
        let mut log = Log::new(&store, Owner([1, 2, 3]), Rollover { entries: 100, ..Rollover::default() });
        let payload = |number: usize| Bytes::from(vec![number as u8; number * 20]);
        let mut positions = Vec::new();
        for number in 0..1000 {
            let mut batch = Batch::default();
            positions.push(log.append(&mut batch, Tags::default(), payload(number), 0).unwrap());
            store.submit(batch, None).unwrap();
        }
        store.close().await.unwrap();

        let store = Store::open(directory.path(), options(!io_uring, Access::Write)).await.unwrap();
        let ledgers = store.ledgers();
        assert_eq!((ledgers.len(), ledgers[0].owner, store.epoch()), (10, Owner([1, 2, 3]), 2));
        let read: Vec<Bytes> = store.read(&store.rows(positions)).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(read, (0..1000).map(payload).collect::<Vec<_>>());
        store.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_directory_has_one_writer_and_any_number_of_readers() {
    let directory = tempfile::tempdir().unwrap();
    assert!(matches!(Store::open(directory.path(), options(true, Access::Read)).await, Err(Error::NoStore)));
    let writer = Store::open(directory.path(), options(true, Access::Write)).await.unwrap();
    assert!(matches!(Store::open(directory.path(), options(true, Access::Write)).await, Err(Error::Locked)));
    let reader = Store::open(directory.path(), options(true, Access::Read)).await.unwrap();
    assert!(matches!(reader.commit(Batch::default()).await, Err(Error::Closed)));
    writer.close().await.unwrap();
}

#[tokio::test]
async fn a_ledger_rolls_over_by_size_and_by_age_and_an_oversized_entry_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(directory.path(), options(true, Access::Write)).await.unwrap();
    let mut log = Log::new(&store, Owner::default(), Rollover { bytes: 10, age_ms: 1000, ..Rollover::default() });
    let mut batch = Batch::default();
    let mut append = |length: usize, now_ms| {
        log.append(&mut batch, Tags::default(), vec![0; length].into(), now_ms).map(|at| at.to_string())
    };
    assert!(matches!(append(1 << 20, 0), Err(Error::TooLarge { .. })));
    let positions =
        [(5, 0), (5, 0), (1, 0), (1, 999), (1, 1000)].map(|(length, now_ms)| append(length, now_ms).unwrap());
    assert_eq!(positions, ["1:0", "1:1", "2:0", "2:1", "3:0"]);
    store.commit(batch).await.unwrap();
    store.close().await.unwrap();
}

#[tokio::test]
async fn an_index_that_is_cut_short_while_it_is_mapped_is_damage_and_costs_nothing() {
    for length in [0, 4096, 10_001] {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open(directory.path(), options(true, Access::Write)).await.unwrap();
        let (mut log, mut batch) = (Log::new(&store, Owner::default(), Rollover::default()), Batch::default());
        let payload = |number: usize| Bytes::from(number.to_string());
        let mut append = |number| log.append(&mut batch, Tags::default(), payload(number), 0).unwrap();
        let positions: Vec<_> = (0..4000).map(&mut append).collect();
        store.commit(batch).await.unwrap();
        store.close().await.unwrap();

        let store = Store::open(directory.path(), options(true, Access::Write)).await.unwrap();
        store.load_index(positions[0]);
        let index = std::fs::File::options().write(true).open(directory.path().join("0000000001.idx")).unwrap();
        assert!(index.metadata().unwrap().len() > length);
        index.set_len(length).unwrap();
        let read: Vec<Bytes> = store.read(&store.rows(positions)).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(read, (0..4000).map(payload).collect::<Vec<_>>());
        assert_eq!(store.stats().damaged_files, 1);
        store.close().await.unwrap();
    }
}
