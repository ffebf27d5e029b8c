croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared f32 s;
            int v;
            mutable f32 [4] r;
            local f32 [] e;
        }
    }
}

fn main() {}
