//! Entry points for `tests/fuzz`.

use std::sync::LazyLock;

use probebox_probe::{Base, Deref, FetchType, Read};

use crate::Features;
use crate::define::kernel_fetches::{FetchedRecord, KernelFetches};
use crate::read::page::{CommonFields, RingPage};

/// Where a kprobe's record has its first argument.
const ARGUMENTS: usize = 16;

/// Every shape, in kernel and in user memory.
static READS: LazyLock<Vec<Read>> = LazyLock::new(|| {
    let shapes = [
        FetchType::Scalar {
            bytes: 4,
            signed: true,
        },
        FetchType::Bits {
            bytes: 8,
            shift: 3,
            width: 9,
            signed: true,
        },
        FetchType::Array {
            bytes: 2,
            signed: false,
            count: 3,
        },
        FetchType::TEXT,
    ];
    let read = |shape, user| Read {
        name: "value".into(),
        base: Base::Register("di"),
        derefs: vec![Deref::new(8, user)],
        shape,
        user_too: false,
    };
    shapes
        .into_iter()
        .flat_map(|shape| [read(shape, false), read(shape, true)])
        .collect()
});

/// Decodes a ring-buffer page, and each of its records as that of a probe with many values.
pub fn page(bytes: &[u8]) {
    static FETCHES: LazyLock<[KernelFetches; 2]> = LazyLock::new(|| {
        [false, true].map(|may_zero_failed_reads| {
            let features = Features {
                may_zero_failed_reads,
                ..Features::assumed()
            };
            KernelFetches::new(&READS, &features).expect("the reads are valid")
        })
    });
    let mut end = 0;
    for (_, payload) in RingPage::parse(bytes).into_iter().flatten() {
        assert!(end < payload.start, "records overlap");
        end = payload.end;
        let record = &bytes[payload];
        let _ = CommonFields::of(record);
        for fetches in &*FETCHES {
            let view = FetchedRecord {
                fetches,
                record,
                start: ARGUMENTS,
            };
            (0..READS.len()).for_each(|read| _ = view.value(read, ""));
        }
    }
}
