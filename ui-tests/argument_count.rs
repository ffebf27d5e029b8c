croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            v = cdiv(4);
            swap(v);
        }
    }
}

fn main() {}
