//! A small FAT file system built in memory. The same files always give the same bytes.

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};
use std::io::{self, Cursor, Write};

const MIB: usize = 1 << 20;

/// `label` is padded with spaces, as FAT stores it.
pub fn image(label: [u8; 11], files: &[(&str, &str)]) -> io::Result<Vec<u8>> {
    let content: usize = files.iter().map(|(_, text)| text.len()).sum();
    // The extra eighth and quarter MiB hold the tables and the unused end of each file's last cluster.
    let mut disk = Cursor::new(vec![0; (content + content / 8 + MIB / 4).next_multiple_of(MIB)]);
    fatfs::format_volume(&mut disk, FormatVolumeOptions::new().volume_label(label))?;
    let file_system = FileSystem::new(&mut disk, FsOptions::new())?;
    for (name, text) in files {
        file_system.root_dir().create_file(name)?.write_all(text.as_bytes())?;
    }
    file_system.unmount()?;
    Ok(disk.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_any_size_read_back_under_their_long_names() {
        for length in [0, 1, 690_000, 5 * MIB] {
            let text = "x".repeat(length);
            let files = [("network-config", text.as_str()), ("user-data", "#cloud-config\n")];
            let bytes = image(*b"CIDATA     ", &files).unwrap();
            assert!(bytes == image(*b"CIDATA     ", &files).unwrap());

            let file_system = FileSystem::new(Cursor::new(bytes), FsOptions::new()).unwrap();
            assert_eq!(file_system.volume_label(), "CIDATA");
            for (name, text) in files {
                assert!(io::read_to_string(file_system.root_dir().open_file(name).unwrap()).unwrap() == text);
            }
        }
    }
}
