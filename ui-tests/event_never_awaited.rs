croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared event e;
            shared f32 [8, 12] s;
            tma.copy.async<e> x => s;
            trigger e;
        }
    }
}

fn main() {}
