croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            v = __sqr(2.0);
            w = exp(1.0);
            u = helper(1);
        }
    }
}

fn main() {}
