//! An ISO 9660 image with Joliet names and a few files in its root. The same files always give the same bytes.

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16;
/// After the two descriptors and their terminator, each tree has two path tables and its root folder.
const FIRST_TREE: usize = 19;
const FIRST_FILE: usize = FIRST_TREE + 6;
/// A running guest goes on seeing the size that a replaced image had, so images grow only in large steps.
const SIZE_STEP: usize = 256 << 10;

/// `files` are sorted by name, and few enough for one sector of entries.
pub fn image(label: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut image = vec![0; FIRST_FILE * SECTOR];
    let mut extents = Vec::new();
    for (name, content) in files {
        extents.push((*name, image.len() / SECTOR, content.len()));
        image.extend_from_slice(content);
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    }
    image.resize(image.len().next_multiple_of(SIZE_STEP), 0);
    let sectors = image.len() / SECTOR;
    let mut put = |sector: usize, offset: usize, bytes: &[u8]| {
        image[sector * SECTOR + offset..][..bytes.len()].copy_from_slice(bytes);
    };
    for (index, is_joliet) in [false, true].into_iter().enumerate() {
        let spell = |text: &str| -> Vec<u8> {
            if is_joliet { text.encode_utf16().flat_map(u16::to_be_bytes).collect() } else { text.into() }
        };
        let (descriptor, tables) = (FIRST_DESCRIPTOR + index, FIRST_TREE + 3 * index);
        let root = tables + 2;
        let mut folder = [entry(&[0], root, SECTOR, true), entry(&[1], root, SECTOR, true)].concat();
        for (name, sector, length) in &extents {
            let name =
                if is_joliet { (*name).to_owned() } else { format!("{}.;1", name.to_uppercase().replace('-', "_")) };
            folder.extend(entry(&spell(&name), *sector, *length, false));
        }
        put(root, 0, &folder);
        put(tables, 0, &[&[1, 0], &(root as u32).to_le_bytes()[..], &[1, 0]].concat());
        put(tables + 1, 0, &[&[1, 0], &(root as u32).to_be_bytes()[..], &[0, 1]].concat());

        put(descriptor, 0, &[&[1 + u8::from(is_joliet)], &b"CD001\x01"[..]].concat());
        put(descriptor, 8, &spell(&" ".repeat(32))[..32]);
        put(descriptor, 40, &spell(&format!("{label:32}"))[..32]);
        put(descriptor, 80, &both_orders(sectors));
        put(descriptor, 88, if is_joliet { b"%/E" } else { b"" });
        // One volume in a set of one, and the size of a sector.
        put(descriptor, 120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
        put(descriptor, 132, &both_orders(10));
        put(descriptor, 140, &(tables as u32).to_le_bytes());
        put(descriptor, 148, &(tables as u32 + 1).to_be_bytes());
        put(descriptor, 156, &entry(&[0], root, SECTOR, true));
        put(descriptor, 190, &spell(&" ".repeat(623))[..623]);
        // Four dates, all unspecified, and the version of the structure.
        put(descriptor, 813, &b"0000000000000000\0".repeat(4));
        put(descriptor, 881, &[1]);
    }
    put(FIRST_DESCRIPTOR + 2, 0, b"\xffCD001\x01");
    image
}

fn both_orders(number: usize) -> Vec<u8> {
    [(number as u32).to_le_bytes(), (number as u32).to_be_bytes()].concat()
}

fn entry(name: &[u8], sector: usize, length: usize, is_folder: bool) -> Vec<u8> {
    const NEW_YEAR_2000: [u8; 7] = [100, 1, 1, 0, 0, 0, 0];
    let rest = [2 * u8::from(is_folder), 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut entry = [&[0, 0], &both_orders(sector)[..], &both_orders(length), &NEW_YEAR_2000, &rest, name].concat();
    entry.resize(entry.len().next_multiple_of(2), 0);
    entry[0] = entry.len() as u8;
    entry
}
