croqtile::croq! {
    #define PAIR(a, b) a + b
    #define ODD(1) 1
    #undef
    __co__ void kernel() {
        v = PAIR(1);
    }
}

fn main() {}
