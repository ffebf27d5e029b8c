croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            local f32 [300, 300] r;
            r.at(0, 0) = 1;
        }
    }
}

fn main() {}
