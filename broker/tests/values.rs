//! Values that users type, and ones that clients compute too.

use ebbline::model::tags::slot;
use ebbline::model::units::{bytes, megabytes, minutes, seconds};

#[test]
fn sizes_and_times_read_as_documented() {
    assert_eq!(
        ["16G", "16g", " 1.5 MiB", "-1", "512K", "7"].map(|text| bytes(text).unwrap()),
        [16 << 30, 16 << 30, 3 << 19, -1, 512 << 10, 7]
    );
    assert_eq!(["16G", "512K", "-1"].map(|text| megabytes(text).unwrap()), [16384, 0, -1]);
    assert_eq!(
        ["3H", "100m", "5w", "10", "-1", "30s", "0"].map(|text| minutes(text).unwrap()),
        [180, 100, 50400, 10, -1, 1, 0]
    );
    assert_eq!(seconds("60"), Ok(60));
    for wrong in ["", "G", "-2", "1x", "1e400", "99999999999999T", "nan", "1,5G"] {
        assert!(bytes(wrong).is_err() && seconds(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn slots_are_pulsars() {
    assert_eq!((slot(b"k1"), slot(b"hello")), (24618, 64071));
}
