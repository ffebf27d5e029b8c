croqtile::croq! {
    __co__ void scale() {}

    __co__ void scale() {}
}

fn main() {}
