croqtile::croq! {
    #define EIGHT(f) f(n) + f(n) + f(n) + f(n) + f(n) + f(n) + f(n) + f(n)
    __co__ inline int a(int n) { return n; }
    __co__ inline int b(int n) { return EIGHT(a); }
    __co__ inline int c(int n) { return EIGHT(b); }
    __co__ inline int d(int n) { return EIGHT(c); }
    __co__ inline int e(int n) { return EIGHT(d); }
    __co__ inline int f(int n) { return EIGHT(e); }

    __co__ void kernel(s32 [1] x, int n) {
        parallel by 1 x.at(0) = f(n);
    }
}

fn main() {}
