croqtile::croq!("__co__ void first() { parallel by 4 { println(1); }");
croqtile::croq!("__co__ void second() { /* }");
croqtile::croq!(r#"__co__ void third() { println("oops); }"#);
croqtile::croq!("#define F(a) a\nF(1");

fn main() {}
