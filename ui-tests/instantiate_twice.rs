croqtile::croq! {
    #[instantiate(T = [f32, f32])]
    __co__ void kernel() {}
}

fn main() {}
