//! Mistakes get errors that point at them and say what to write. `TRYBUILD=overwrite` renews them.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
