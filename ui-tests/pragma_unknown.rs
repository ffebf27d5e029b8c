croqtile::croq! {
    #pragma croq faster
    __co__ void kernel() {}
}

fn main() {}
