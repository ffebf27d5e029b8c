croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            foreach b {}
            break;
            with k in 4 foreach k(::0) {}
            foreach i in 4 : unrol {}
        }
    }
}

fn main() {}
