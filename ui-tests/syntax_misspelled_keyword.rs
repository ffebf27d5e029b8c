croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            paralel t by 4 {
                x.at(t, 0) = 1;
            }
            foreach i in 4 {}
            whle (n) {}
            sharde f32 [4] s;
        }
    }
}

fn main() {}
