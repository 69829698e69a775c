//! Stand-in addresses, by which a connection is traced back to the name that was looked up.

use std::{
    net::Ipv4Addr,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// In 198.18.0.0/15, which is set aside for tests and so belongs to no real host.
const FIRST: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();

/// Names that one cell can look up.
const MAX_NAMES: usize = 4096;

/// The names that a cell was allowed, in the order of their addresses.
#[derive(Debug, Default)]
pub struct Names(Mutex<Vec<String>>);

impl Names {
    /// The address that stands in for `name`, unless the cell has used them all.
    pub fn address(&self, name: &str) -> Option<Ipv4Addr> {
        let mut names = self.lock();
        let index = names.iter().position(|known| known == name).unwrap_or(names.len());
        if index == MAX_NAMES {
            return None;
        }
        if index == names.len() {
            names.push(name.into());
        }
        Some(Ipv4Addr::from_bits(FIRST + index as u32))
    }

    /// What to ask the host for: the name that `address` stands in for, or else the address.
    pub fn host(&self, address: Ipv4Addr) -> String {
        let index = address.to_bits().wrapping_sub(FIRST) as usize;
        self.lock().get(index).cloned().unwrap_or_else(|| address.to_string())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_address_even_when_there_are_no_more() {
        let names = Names::default();
        let first = names.address("first.test").unwrap();
        let granted = (0..MAX_NAMES).filter_map(|n| names.address(&format!("{n}.test"))).count();
        assert_eq!(granted, MAX_NAMES - 1);
        assert_eq!(names.address("first.test"), Some(first));
        assert_eq!(names.host(first), "first.test");
    }

    #[test]
    fn any_other_address_stands_for_itself() {
        assert_eq!(Names::default().host(Ipv4Addr::new(192, 0, 2, 1)), "192.0.2.1");
    }
}
