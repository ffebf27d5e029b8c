croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            parallel by 1 : group {
                frag f32 [16, 12] f;
                frag f64 [16, 8] g;
                frag c[200];
            }
        }
    }
}

fn main() {}
