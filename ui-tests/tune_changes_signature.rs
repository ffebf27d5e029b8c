croqtile::croq! {
    #[tune(TILE = [64, 128])]
    __co__ void kernel(f32 [TILE] x) {}
}

fn main() {}
