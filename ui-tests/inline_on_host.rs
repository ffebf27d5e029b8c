croqtile::croq! {
    __co__ inline void stop() { yield; }
    __co__ inline int root(int n) { foreach i in n if (i * i >= n) return i; return 0; }
    __co__ inline int cleared(f32 [N] x) { parallel i by N : block x.at(i) = 0; return N; }

    __co__ void kernel(f32 [4] x, int n) {
        stop();
        a = root(n);
        b = n > 0 ? cleared(x) : 0;
        println(cleared(x));
    }
}

fn main() {}
