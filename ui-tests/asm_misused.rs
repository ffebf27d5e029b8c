croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            asm("mov.b32 %0, 1;" : "=r"(n));
            asm("mov.b32 %0, 1;" : "f"(x.at(0, 0)));
            asm("mov.b32 %[to], 1;" : "=f"(x.at(0, 0)));
            asm("" :: [a] "r"(n), [a] "r"(n));
            asm("" ::: "memory" : done);
        }
    }
}

fn main() {}
