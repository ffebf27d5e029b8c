// The crate that this is built in lies in `target/tests/trybuild/croqtile`.
croqtile::include_croq!("../../../../ui-tests/files/host_call.co");

fn main() {}
