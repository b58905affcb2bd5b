//! Gives each host name a loopback address of its own, so that a connection tells which was meant.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

/// Far from the loopback addresses that people choose.
pub const FIRST: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
const MAX_NAMES: usize = 200_000;

#[derive(Default)]
pub struct Names {
    by_number: Vec<Arc<str>>,
    numbers: HashMap<Arc<str>, usize>,
    pinned: usize,
    reused: usize,
}

impl Names {
    /// For a name whose address must never go to another. Call it before any `address_of`.
    pub fn pin(&mut self, name: &Arc<str>) -> Ipv4Addr {
        let address = self.address_of(name);
        self.pinned = self.by_number.len();
        address
    }

    /// With too many names, the oldest address is given again. A client that kept it fails the
    /// check of its Host or certificate, and so reaches no wrong site.
    pub fn address_of(&mut self, name: &Arc<str>) -> Ipv4Addr {
        if &**name == "localhost" {
            return Ipv4Addr::LOCALHOST;
        }
        let number = self
            .numbers
            .get(name)
            .copied()
            .unwrap_or_else(|| self.add(name));
        Ipv4Addr::from_bits(FIRST.to_bits() + number as u32)
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<Arc<str>> {
        self.by_number
            .get(address.to_bits().checked_sub(FIRST.to_bits())? as usize)
            .cloned()
    }

    fn add(&mut self, name: &Arc<str>) -> usize {
        let mut number = self.by_number.len();
        if number < MAX_NAMES {
            self.by_number.push(name.clone());
        } else {
            number = self.pinned + self.reused % (MAX_NAMES - self.pinned);
            self.reused += 1;
            self.numbers.remove(&std::mem::replace(
                &mut self.by_number[number],
                name.clone(),
            ));
        }
        self.numbers.insert(name.clone(), number);
        number
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_reused_past_the_bound_but_never_a_pinned_one() {
        let mut names = Names::default();
        let pinned = names.pin(&"db.test".into());
        let addresses: Vec<_> = (0..MAX_NAMES)
            .map(|n| names.address_of(&format!("s{n}.test").into()))
            .collect();
        assert_eq!(
            (addresses[0], names.numbers.len()),
            (addresses[MAX_NAMES - 1], MAX_NAMES)
        );
        assert_eq!(
            [pinned, addresses[1]].map(|address| names.name_at(address).unwrap()),
            ["db.test", "s1.test"].map(Arc::<str>::from)
        );
        assert_eq!(names.name_at(Ipv4Addr::LOCALHOST), None);
    }
}
