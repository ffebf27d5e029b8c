croqtile::croq! {
    __co__ inline f32 scaled(f32 v) { return v * factor; }
    __co__ inline f32 twice_scaled(f32 v) { return 2 * scaled(v); }
    __co__ inline int next(int n) { n += 1; return n; }
    __co__ inline auto either(auto a, auto b, int n) { if (n > 0) return a; return b; }
    __co__ inline f32 [8] whole(auto x) { return x; }
    __co__ inline auto cleared(auto x) { x.at(0) = 0; return x; }
    __co__ inline f32 logged(f32 v, auto log) { log.at(0) = v; return v; }
    __co__ inline auto endless(int n) { if (n > 0) return 1; while (true) {} }
    __co__ inline auto counting(int n) { if (n > 0) return __iota(4); return __iota(8); }
    __co__ inline auto unpacked(auto bytes, int n) { t = __bitcast<u4>(bytes); if (n > 0) return t; return t; }

    __co__ void tiles(u8 [32] x, int n) {
        parallel by 1 : block {
            a = counting(n);
            b = unpacked(x.load(), n);
        }
    }

    __co__ void kernel(f32 [4] x, f32 factor, int n) {
        parallel by 1 : group {
            frag f32 [16, 8] t;
            a = twice_scaled(1);
            b = next(n);
            c = either(x, x, n);
            d = whole(x);
            e = n > 0 && cleared(x).at(1) > 0;
            t = logged(t, x);
        }
    }

    __co__ void never(s32 [1] x) {
        parallel by 1 x.at(0) = endless(0);
    }
}

fn main() {}
