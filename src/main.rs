//! trueup keeps Proxmox VE, libvirt and PowerDNS true to a Git repository. `docs/dev/architecture.md` is the map.

mod base;
mod cli;
mod config;
mod daemon;
mod election;
mod engine;
mod git;
mod manifest;
mod net;
mod plan;
mod provider;
mod providers;
mod report;
mod sim;
mod text_cache;

/// Planning is mostly small allocations, on which the system's allocator takes a third of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == manifest::RENDERER_FLAG) {
        return manifest::serve_templates();
    }
    // Fails only if one is installed already.
    let _ = net::tls::cryptography().install_default();
    cli::main().into()
}
