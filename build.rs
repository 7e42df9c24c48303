fn main() {
    // The binary embeds these folders, which Cargo would not otherwise watch.
    println!("cargo::rerun-if-changed=example-repo");
    println!("cargo::rerun-if-changed=src/daemon/page");
}
