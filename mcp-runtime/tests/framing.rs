//! A seeded property of line framing.

use mcplane_runtime::framing::{Framer, Line};
use proptest::{collection, prelude::*, test_runner::RngSeed};

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lines_do_not_depend_on_how_the_stream_is_cut(
        chunks in collection::vec("[ab \r\n]{0,12}", 0..12),
        limit in 0_usize..10,
    ) {
        let (mut framer, mut lines) = (Framer::new(limit), Vec::new());
        for chunk in &chunks {
            lines.extend(framer.feed(chunk.as_bytes()));
        }
        lines.extend(framer.finish());
        let whole = |line| if let Line::Whole(bytes) = line { Some(bytes) } else { None };

        let stream = chunks.concat();
        let expected = stream.split('\n').filter(|line| line.len() > limit || !line.trim().is_empty());
        let expected = expected.map(|line| (line.len() <= limit).then(|| line.as_bytes().to_vec()));
        prop_assert_eq!(lines.into_iter().map(whole).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }
}
