//! One situation at a time.

use ebbline_ledger::{Access, Batch, Durability, Error, Log, Owner, Position, ReadError, Rollover, Store, Tags};

use crate::common::{SEGMENT, append_noise, contents, noise, open, open_as, release, rest, simulate};
use crate::world::World;

async fn fill(store: &Store, segments: usize) -> Vec<Position> {
    let (mut log, mut positions) = (Log::new(store, Owner([1, 0, 0]), Rollover::default()), Vec::new());
    for _ in 0..7 * segments {
        positions.extend(append_noise(store, &mut log, 8, 950).await);
    }
    positions
}

fn refusal(opened: Result<Store, Error>) -> String {
    opened.unwrap_err().to_string()
}

#[test]
fn a_backlog_outgrows_the_disk_and_the_bucket_shrinks_with_it() {
    simulate(async {
        let mut world = World::new(1, Durability::Disk);
        let disk = world.new_disk();
        disk.set_capacity(11 * SEGMENT);
        let store = world.open(&disk).await.unwrap();
        let positions = fill(&store, 100).await;
        assert_eq!(contents(&store).await.len(), positions.len());
        assert!(disk.used_bytes() <= 10 * SEGMENT);
        release(&store, positions.iter().filter(|position| position.entry % 100 != 0)).await;
        rest(100).await;
        assert!(store.bucket_stats().unwrap().bytes < 5 * SEGMENT);
        world.check_nothing_is_left_behind(&store);

        let written = store.bucket_stats().unwrap().puts;
        rest(5000).await;
        assert_eq!((store.bucket_stats().unwrap().puts, store.damage()), (written, vec![]));
    });
}

#[test]
fn a_directory_moves_in_across_restarts_and_nothing_else_may_meanwhile() {
    simulate(async {
        let mut world = World::new(2, Durability::Disk);
        let (mut disk, empty) = (world.new_disk(), world.new_disk());
        let store = open(&disk).await.unwrap();
        fill(&store, 200).await;
        store.close().await.unwrap();
        let store = world.open(&disk).await.unwrap();
        fill(&store, 1).await;
        assert!(store.bucket_stats().unwrap().unuploaded_bytes > SEGMENT);
        disk = disk.reboot();
        assert!(refusal(world.take_over(&empty).await).contains("first upload"));
        assert!(matches!(open(&disk).await, Err(Error::NeedsBucket { .. })));

        let store = world.open(&disk).await.unwrap();
        let all = contents(&store).await;
        rest(100).await;
        assert!(disk.used_bytes() <= 10 * SEGMENT && all.len() == 201 * 56);
        store.close().await.unwrap();
        assert!(contents(&world.open(&empty).await.unwrap()).await == all);
    });
}

#[test]
fn without_the_bucket_writers_are_held_and_then_refused_and_go_on_by_themselves() {
    simulate(async {
        let mut world = World::new(3, Durability::Disk);
        let disk = world.new_disk();
        let store = world.open(&disk).await.unwrap();
        world.objects.set_away(true);
        let (mut log, began, mut count) =
            (Log::new(&store, Owner::default(), Rollover::default()), tokio::time::Instant::now(), 0);
        while store.room().await.is_ok() && !store.is_full() {
            count += append_noise(&store, &mut log, 8, 950).await.len();
        }
        assert!(began.elapsed().as_secs() >= 10 && count > 4 * 56);
        assert!(store.bucket_stats().unwrap().trouble.is_some());
        world.objects.set_away(false);
        rest(5).await;
        assert!(!store.is_full() && store.bucket_stats().unwrap().unuploaded_bytes == 0);
        assert_eq!(contents(&store).await.len(), count);
    });
}

#[test]
fn a_batch_waits_for_a_bucket_that_is_away() {
    simulate(async {
        let mut world = World::new(4, Durability::Bucket);
        let disk = world.new_disk();
        let (store, mut batch) = (world.open(&disk).await.unwrap(), Batch::default());
        world.objects.set_away(true);
        Log::new(&store, Owner::default(), Rollover::default())
            .append(&mut batch, Tags::default(), noise(1, 9), 0)
            .unwrap();
        let ticket = store.submit(batch, None).unwrap();
        rest(100).await;
        assert!(!store.is_durable(ticket));
        world.objects.set_away(false);
        store.durable(ticket).await.unwrap();
    });
}

#[test]
fn a_start_that_could_lose_entries_is_refused_and_fences_nobody() {
    simulate(async {
        let mut world = World::new(5, Durability::Disk);
        let [first, second, foreign] = [(); 3].map(|()| world.new_disk());
        let store = world.open(&first).await.unwrap();
        fill(&store, 1).await;
        assert!(matches!(world.open(&second).await, Err(Error::NeedsTakeOver(_))));
        fill(&open(&foreign).await.unwrap(), 1).await;
        assert!(refusal(world.take_over(&foreign.reboot()).await).contains("another broker's"));
        rest(20).await;

        world.objects.set_away(true);
        let unuploaded = fill(&store, 1).await;
        let first = first.reboot();
        world.objects.set_away(false);
        world.take_over(&second).await.unwrap().close().await.unwrap();
        assert!(refusal(world.take_over(&first).await).contains("never uploaded"));
        open_as(&first, Access::Read).await.unwrap().read_one(unuploaded[55]).await.unwrap();

        let mut other = World::new(6, Durability::Disk);
        assert!(refusal(other.open(&second).await).contains("lacks what the directory has uploaded"));
        other.objects.ignore_conditions();
        assert!(refusal(other.open(&world.new_disk()).await).contains("cannot fence"));
    });
}

#[test]
fn a_damaged_local_file_is_mended_from_the_bucket() {
    simulate(async {
        let mut world = World::new(7, Durability::Bucket);
        let mut disk = world.new_disk();
        let store = world.open(&disk).await.unwrap();
        fill(&store, 3).await;
        rest(2).await;
        let all = contents(&store).await;
        for ending in [".seg", ".idx", "MANIFEST"] {
            disk = disk.reboot();
            for file in disk.files().iter().filter(|file| file.name.ends_with(ending)) {
                disk.damage(&file.name, |bytes| bytes.iter_mut().take(20_000).for_each(|byte| *byte ^= 1)).unwrap();
            }
            let store = world.open(&disk).await.unwrap();
            assert!(contents(&store).await == all, "{ending}");
            rest(10).await;
            assert_eq!(store.damage(), [], "{ending}");
        }
    });
}

#[test]
fn a_damaged_or_missing_object_costs_only_its_entries() {
    for (victim, is_missing) in (0..60).flat_map(|victim| [(victim, false), (victim, true)]) {
        simulate(async {
            let mut world = World::new(8, Durability::Bucket);
            let [first, second] = [(); 2].map(|()| world.new_disk());
            let store = world.open(&first).await.unwrap();
            let positions = fill(&store, 3).await;
            rest(2).await;
            store.close().await.unwrap();
            let Some(name) = world.names("").into_iter().nth(victim) else { return };
            world.objects.with_objects(|objects| {
                let object = objects.remove(&name).unwrap();
                objects.extend((!is_missing).then(|| (name.clone(), noise(1, object.len()))));
            });
            let (store, mut lost) = (world.take_over(&second).await.expect(&name), 0);
            for &position in &positions {
                lost += usize::from(matches!(
                    store.read_one(position).await,
                    Err(ReadError::Corrupt(_) | ReadError::Released)
                ));
            }
            assert!(lost <= if name.starts_with("log/") { 8 } else { 0 }, "{name} cost {lost}");
            assert!(lost == 0 || store.has_met_damage(), "{name} went unreported");
        });
    }
}
