croqtile::croq! {
    __device__ int twice(int n) {
        return 2 * n;
    }

    __co__ void second() {
        parallel b by 2 : block {
            v = twice(1);
        }
    }
}

fn main() {}
