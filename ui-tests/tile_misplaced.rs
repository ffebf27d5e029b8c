croqtile::croq! {
    __co__ void misplaced(f32 [4, 8] x, f32 [4, 8] y) {
        early = x.load();
        parallel by 1 : block {
            t = x.load();
            local f32 [4, 8] own;
            own.store(t);
            own.at(__iota(4), 0) = 1;
            if (t > 0) y.store(0);
            y.store(x);
            dma.copy t => y;
            stored = y.store(t);
            first = t.at(0, 0);
            t += 1;
            foreach i in 2 t = t * 2;
            y.store(t);
            frag f32 [4, 8] several[2];
            parallel w by 2 : group y.store(t);
            parallel i by 32 : thread y.store(x.load());
        }
    }
}

fn main() {}
