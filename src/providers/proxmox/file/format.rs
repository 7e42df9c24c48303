//! What a download is. Proxmox goes by the ending of a file's name alone, so a wrong one gives a disk that does not boot.

use super::Content;
use crate::base::document::{Problem, choices};
use crate::base::value::Compression;

choices! {
    Format {
        Iso = "iso", Qcow2 = "qcow2", Raw = "raw", Vmdk = "vmdk",
        TarZst = "tar.zst", TarXz = "tar.xz", TarGz = "tar.gz", TarBz2 = "tar.bz2"
    }
}

/// Endings that say that a file is no image of a CD.
const OTHER_THAN_ISO: [&str; 9] = [".qcow2", ".vmdk", ".vhd", ".vhdx", ".vdi", ".ova", ".zip", ".7z", ".tar"];
const UNUSABLE_AS_DISK: [&str; 7] = [".vhd", ".vhdx", ".vdi", ".ova", ".zip", ".7z", ".tar"];

impl Content {
    /// Those that Proxmox takes.
    pub(super) fn endings(self) -> &'static [&'static str] {
        match self {
            Self::Iso => &[".iso", ".img"],
            Self::Template => &[".tar.zst", ".tar.xz", ".tar.gz", ".tar.bz2"],
            Self::Import => &[".qcow2", ".raw", ".vmdk"],
            Self::Snippets => &[""],
        }
    }

    /// A container's template stays as it is, since Proxmox unpacks that for each container.
    pub(super) fn compression_of(self, path: &str) -> (&str, Option<Compression>) {
        if self == Self::Template { (path, None) } else { Compression::split_off(path) }
    }

    /// Proxmox unpacks only ISOs, never from xz, and from bzip2 only in its later versions.
    pub(super) fn is_unpacked_by_host(self, compression: Compression) -> bool {
        self == Self::Iso && matches!(compression, Compression::Gzip | Compression::Zstd)
    }

    /// The ending of the file that a URL with this path gives. `file_name` is the manifest's, which states it too.
    pub(super) fn ending_for(
        self,
        path: &str,
        format: Option<Format>,
        file_name: Option<&str>,
    ) -> Result<&'static str, Problem> {
        let known = self.endings();
        let ending_of = |name: &str| known.iter().copied().find(|ending| name.ends_with(ending));
        let path = self.compression_of(path).0.to_ascii_lowercase();
        let choices = known.iter().filter(|ending| **ending != ".img").map(|ending| format!("`{}`", &ending[1..]));
        let choices = choices.collect::<Vec<_>>().join(" or ");
        if let Some(format) = format {
            return ending_of(&format!(".{format}")).ok_or_else(|| {
                Problem::new(format!("`content: {self}` takes no `format: {format}`")).hint(format!("use {choices}"))
            });
        }
        let others: &[&str] = if self == Self::Iso { &OTHER_THAN_ISO } else { &UNUSABLE_AS_DISK };
        if let Some(other) = others.iter().find(|ending| path.ends_with(**ending)) {
            return Err(Problem::new(format!("Proxmox cannot use a `{other}` file as `content: {self}`")).hint(
                format!("name a download in the format {choices}; if this is one despite its name, set `format`"),
            ));
        }
        match ending_of(&path).or(file_name.and_then(ending_of)) {
            Some(ending) => Ok(ending),
            // A CD has only one format.
            None if self == Self::Iso => Ok(".iso"),
            None => {
                let aside = if self == Self::Import { "; Ubuntu's `.img` cloud images are `qcow2`" } else { "" };
                let problem = Problem::new("the URL does not say which format the file has");
                Err(problem.hint(format!("set `format` to {choices}{aside}")))
            }
        }
    }
}
