croqtile::croq! {
    __co__ void kernel(f32 [32] x) {
        parallel by 1 {
            #pragma unroll
            for (int d = 16; d > 0; d /= 2) x.at(d) = 0;
        }
    }
}

fn main() {}
