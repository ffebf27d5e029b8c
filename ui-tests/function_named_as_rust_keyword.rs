croqtile::croq! {
    __co__ void self() {}
}

fn main() {}
