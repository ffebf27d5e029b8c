croqtile::croq! {
    __co__ void kernel(int n) {
        parallel b by 2 : block {
            v = call unknown();
            call f<b>();
            call f(&n);
            setreg.inc 100;
        }
    }
}

fn main() {}
