//! Up to three versions, one to a line, must be ordered without contradiction.
#![no_main]

use std::cmp::Ordering;

use osupgrade_catalog::Version;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let versions: Vec<Version> = text.lines().take(3).flat_map(str::parse).collect();
    for a in &versions {
        assert_eq!(a.to_string().parse().as_ref(), Ok(a));
        for b in &versions {
            let total = a.total_cmp(b);
            assert_eq!(total.is_eq(), a == b);
            assert_eq!(total.reverse(), b.total_cmp(a));
            assert_eq!(a.partial_cmp(b), b.partial_cmp(a).map(Ordering::reverse));
            assert!(a.partial_cmp(b).is_none_or(|order| order == total));
            for c in versions.iter().filter(|c| total.is_lt() && b.total_cmp(c).is_lt()) {
                assert!(a.total_cmp(c).is_lt());
            }
        }
    }
});
