croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f16 [8, 12] s;
            tma.copy x => s;
        }
    }
}

fn main() {}
