croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            v = x.chunk_at(b, _);
            w = x.shape;
        }
    }
}

fn main() {}
