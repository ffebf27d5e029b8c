croqtile::croq! {
    __co__ void kernel() {
        parallel b by 2 : block {
            shared event e[2];
            trigger e[0];
            wait e[0];
            wait e.at(1);
        }
    }
}

fn main() {}
