croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            foreach k in 5 v = x.chunkat(_, k);
        }
    }
}

fn main() {}
