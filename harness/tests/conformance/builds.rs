//! The recipes of `docs/builds.md`, on a project that is built out of its tree.

use std::fs;

use sdt_test_support::{Need, Page, Run, Scratch, Tests, test, workspace};

use crate::SDT_CHECK;

pub(crate) fn tests() -> Vec<Tests> {
    let recipe = |heading: &'static str, language, file, programs: &[&'static str]| {
        let tests =
            Tests::one(format!("the_recipe_for_{language}_holds_and_can_fail"), move || {
                follow(heading, language, file);
            });
        let needs = programs.iter().map(|&program| Need::Program(program));
        needs.chain([Need::Program("dtrace"), Need::SdtHeader]).fold(tests, Tests::needs)
    };
    vec![
        recipe("Make", "make", "Makefile", &["make"]),
        recipe("CMake", "cmake", "CMakeLists.txt", &["cmake", "make"]),
        recipe("Meson", "meson", "meson.build", &["meson", "ninja"]),
        test!(the_recipe_for_cargo_holds_and_can_fail),
    ]
}

fn follow(heading: &str, language: &str, file: &str) {
    let page = Page::open("docs/builds.md");
    let project = page.section("The project");
    let recipe = page.section(heading);
    let scratch = Scratch::default();
    let shell = |script: &str| scratch.shell(SDT_CHECK, script).run();
    let sources = project.blocks("c");
    scratch.write("probes.d", &project.blocks("d")[0]);
    scratch.write("app.c", &sources[0]);
    scratch.write("plug.c", &sources[1]);
    scratch.write("markers.toml", &project.blocks("toml")[0]);
    scratch.write(file, &recipe.blocks(language)[0]);
    let script = &recipe.blocks("sh")[0];
    shell(script).exits(0);
    if language == "make" {
        shell(&page.section("A first contract").blocks("sh")[0]).exits(0).says("holds");
        let written = fs::read_to_string(scratch.path("first.toml")).unwrap();
        assert!(written.contains(r#"libraries = ["build/plug.so"]"#), "{written}");
    }
    scratch.write("plug.c", sources[1].replace("name, 3", "name, 4"));
    let broken = shell(script).says("wrong-value");
    assert_ne!(broken.code, Some(0));
}

fn the_recipe_for_cargo_holds_and_can_fail() {
    let recipe = Page::open("docs/builds.md").section("Cargo");
    let scratch = Scratch::default();
    let tomls = recipe.blocks("toml");
    fs::create_dir(scratch.path("src")).unwrap();
    std::os::unix::fs::symlink(workspace(), scratch.path("sdt")).unwrap();
    scratch.write("Cargo.toml", &tomls[0]);
    scratch.write("markers.toml", &tomls[1]);
    let check = |source: &str| {
        scratch.write("src/main.rs", source);
        let mut shell = scratch.shell(SDT_CHECK, &recipe.blocks("sh")[0]);
        shell.env("CARGO", env!("CARGO")).env("CARGO_TARGET_DIR", scratch.path("target")).run()
    };
    let source = &recipe.blocks("rust")[0];
    check(source).exits(0).says("holds");
    check(&source.replace("..3", "..4")).exits(1).says("wrong-value");
}
