//! Each misuse gives one error, which underlines its cause and says what to write.

/// Messages that the macros word themselves.
#[test]
fn own_messages() {
    trybuild::TestCases::new().compile_fail("tests/ui/own/*.rs");
}

#[rustversion::attr(not(stable(1.95)), ignore = "these quote the wording of rustc 1.95")]
#[test]
fn messages_through_the_compiler() {
    trybuild::TestCases::new().compile_fail("tests/ui/compiler/*.rs");
}
