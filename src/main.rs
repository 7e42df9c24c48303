//! trueup keeps Proxmox VE, libvirt and PowerDNS true to a Git repository. `docs/dev/architecture.md` is the map.

mod apply;
mod capture;
mod checkup;
mod clear_secrets;
mod cli;
mod config;
mod daemon;
mod document;
mod election;
mod encryption;
mod fence;
mod forge;
#[cfg(test)]
mod fuzz;
mod import;
mod kinds;
mod manifest;
mod mark;
mod parallel;
mod plan;
mod private_keys;
mod provider;
mod report;
mod schedule;
mod secret;
mod secret_key;
mod sim;
mod source;
mod starter;
mod text_cache;
mod value;

use std::io::Write;

/// Planning is mostly small allocations, on which the system's allocator takes a third of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == manifest::RENDERER_FLAG) {
        return manifest::serve_templates();
    }
    // Fails only if one is installed already.
    let _ = provider::cryptography().install_default();
    let code = cli::main();
    let _ = std::io::stdout().flush();
    // An ordinary exit has the allocator go over all its pages first.
    // SAFETY: the call takes no pointer, and nothing is left in a buffer.
    unsafe { libc::_exit(code.into()) }
}
