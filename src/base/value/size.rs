//! Sizes, which are binary however they are spelt.

use crate::base::document::{Problem, Scalar, scalar};
use std::fmt;

const UNITS: [(&str, u32); 6] = [("PiB", 50), ("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0)];

/// A number of bytes. It must be written with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib.saturating_mul(1 << 20))
    }

    pub const fn mib(self) -> u64 {
        self.0 >> 20
    }
}

impl Scalar for Size {
    const FORMAT: &'static str = "size";

    fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.trim();
        let invalid =
            || Problem::new(format!("`{text}` is not a size")).hint("write it as in `512MiB`, `20GiB` or `1.5TiB`");
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        number.parse::<f64>().map_err(|_| invalid())?;
        let unit = unit.trim_start().to_ascii_lowercase();
        if unit.is_empty() {
            return Err(Problem::new(format!("the size `{text}` has no unit"))
                .hint(format!("write `{text}GiB` or `{text}MiB`")));
        }
        let spelt = |name: &str| {
            let name = name.to_ascii_lowercase();
            name.starts_with(&unit) || name.replace('i', "") == unit
        };
        let (_, shift) = UNITS.iter().find(|(name, _)| spelt(name)).ok_or_else(invalid)?;
        // The whole part stays an integer, since a float would round a long one.
        let (whole, fraction) = number.split_at(number.find('.').unwrap_or(number.len()));
        let whole = u128::from(format!("0{whole}").parse().unwrap_or(u64::MAX));
        let fraction: f64 = format!("0{fraction}").parse().map_err(|_| invalid())?;
        let bytes = (whole << shift) + (fraction * (1u64 << shift) as f64).ceil() as u128;
        if !(1..=1 << 60).contains(&bytes) {
            return Err(Problem::new(format!("the size `{text}` is out of range"))
                .hint("it must be above zero and at most 1024PiB"));
        }
        Ok(Self(bytes as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, shift) =
            UNITS.iter().find(|(_, shift)| self.0 != 0 && self.0.trailing_zeros() >= *shift).unwrap_or(&UNITS[5]);
        write!(f, "{} {name}", self.0 >> shift)
    }
}

/// A guest's memory: whole MiB, which is also what a bare figure means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Memory(pub Size);

impl Scalar for Memory {
    const FORMAT: &'static str = "memory";
    const NUMERIC: bool = true;

    fn parse(text: &str) -> Result<Self, Problem> {
        let size = match text.trim().parse::<u32>() {
            Ok(mib) => Size::from_mib(mib.into()),
            Err(_) => Size::parse(text)?,
        };
        if size.mib() < 16 {
            return Err(Problem::new(format!("{size} is too little memory for a guest"))
                .hint("a number without a unit means MiB; write a unit, as in `4GiB`"));
        }
        Ok(Self(Size::from_mib(size.0.div_ceil(1 << 20))))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

scalar!(Size, Memory);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["4G", "4GB", "4Gi", "4 GiB", "4g", "4096M", "0.00390625T"] {
            assert_eq!(Size::parse(text).unwrap().to_string(), "4 GiB", "{text}");
        }
        assert_eq!(Size::parse("512B").unwrap(), Size(512));
    }

    #[test]
    fn a_bare_figure_is_mib_for_memory_and_an_error_for_disks() {
        assert_eq!(Memory::parse("2048").unwrap().to_string(), "2 GiB");
        assert!(Size::parse("20").unwrap_err().message.contains("no unit"));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "G", "-1G", "0G", "1..2G", "4 gigs", "1,5G", "99999999999P"] {
            assert!(Size::parse(text).is_err(), "{text}");
        }
    }
}
