croqtile::croq! {
    #[tune(THREADS = [2048, 4096])]
    __co__ void kernel() {
        parallel t by THREADS {}
    }
}

fn main() {}
