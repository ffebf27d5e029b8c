croqtile::croq!(
    r#"
    __co__ f32 [4, 8] flipped() {
        f32 [8, 4] y;
        return y;
    }
    "#
);

croqtile::include_croq!("no/such/kernel.co");

fn main() {}
