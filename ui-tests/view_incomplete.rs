croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            u = x.chunk(2, 2);
            v = x.step(1, 1);
            w = x.from(0, 0);
            t = x.subspan(4, 4).at(0, 0 : 1, 1);
        }
    }
}

fn main() {}
