fn main() {
    // The demo embeds this folder, which Cargo would not otherwise watch.
    println!("cargo::rerun-if-changed=example-repo");
}
