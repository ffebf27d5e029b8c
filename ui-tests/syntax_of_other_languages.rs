croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            for i in 0..4 { x.at(i, 0) = 1; }
            let v = 1;
            i32 w = 2;
        }
    }
}

fn main() {}
