//! What the attribute accepts, and what it says to each mistake.

#[test]
fn every_shape_of_handler_compiles_and_each_mistake_is_one_error() {
    let cases = trybuild::TestCases::new();
    cases.pass("ui/pass/*.rs");
    cases.compile_fail("ui/fail/*.rs");
}

#[test]
fn no_case_expects_more_than_one_error() {
    for file in std::fs::read_dir("ui/fail").unwrap() {
        let expected = file.unwrap().path().with_extension("stderr");
        let text = std::fs::read_to_string(&expected).unwrap();
        let starts = |line: &&str| line.starts_with("error") || line.starts_with("warning");
        assert_eq!(text.lines().filter(starts).count(), 1, "{expected:?}");
    }
}
