croqtile::croq! {
    __co__ void first(float& x) {}

    __co__ void second(f32 mdspan<9> x) {}

    __co__ void third(int n) {
        stream s;
        parallel<n> by 1 {}
    }
}

fn main() {}
