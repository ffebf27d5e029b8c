croqtile::croq! {
    __global__ void raw(float* x) {}
}

fn main() {}
