croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            v = "text";
            w = &x.at(0, 0);
            u = _;
            local f32 [?] r;
            t = __to<"int*">(x);
            __exp(1.0);
        }
    }
}

fn main() {}
