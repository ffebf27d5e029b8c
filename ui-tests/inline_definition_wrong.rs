croqtile::croq! {
    __co__ inline int even(int n) { return n == 0 ? 1 : odd(n - 1); }
    __co__ inline int odd(int n) { return n == 0 ? 0 : even(n - 1); }

    __co__ inline int sign(int n) { if (n < 0) return -1; }
    __co__ inline void gives_one() { return 1; }
    __co__ inline int gives_none(int n) { if (n < 0) return; return n; }
    __co__ inline auto gives_two(int n) { return n, n; }
    __co__ inline void leaves_a_loop() { break; }
    __co__ inline void leaves_a_level() { parallel t by 32 if (t > 0) return; }

    __co__ inline void wait(int n) {}
    __co__ inline void in_shared(shared f32 [4] s) {}
    __co__ inline void shapeless(frag f32 t) {}
    pub __co__ inline void public() {}
    #[instantiate(T = [f32])]
    __co__ inline void generic() {}
    __co__ inline void generic() {}
}

fn main() {}
