croqtile::croq!(
    "#define A(x) x x x x x x x x x x x x x x x x
    A(A(A(A(A(A(1))))))"
);

croqtile::croq!(
    "#define B(x) ((((((((x))))))))
    #define C(x) B(B(B(B(x))))
    __co__ void kernel() { v = C(C(C(C(1)))); }"
);

fn main() {}
