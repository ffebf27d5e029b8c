croqtile::croq! {
    use std::fmt;
}

fn main() {}
