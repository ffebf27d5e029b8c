croqtile::croq! {
    __co__ void kernel() {
        parallel by 2 : cluster, by 3 : block {}
        parallel by 9 : cluster, by 9 : block {}
        parallel by 2 : cluster {
            println(1);
        }
    }
}

fn main() {}
