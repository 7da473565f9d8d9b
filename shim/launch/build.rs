//! Tells the command's build script whether the shim is built beside it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=library_beside={}", cfg!(feature = "library-beside"));
}
